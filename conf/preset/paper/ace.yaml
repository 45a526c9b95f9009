# @package _global_
defaults: [/preset/paper/released, _self_]
algo:
  weighting:
    lam: 1.0
