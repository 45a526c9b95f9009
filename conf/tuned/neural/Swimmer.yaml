# @package _global_
defaults: [Walker2d, _self_]
tables:
  discount: 0.998
algo:
  critic: {pessimism: 1.0, target_rate: 1.0}
