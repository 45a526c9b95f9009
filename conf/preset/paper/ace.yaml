# @package _global_
defaults: [paper/released, _self_]
algo:
  weighting:
    lam: 1.0
