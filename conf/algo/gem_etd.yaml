# @package _global_
defaults:
  - base/linear
  - _self_
  - optional /recipe/gem_etd: ${recipe}

algo:
  name: gem_etd
  learns: [v, emphasis]
  lr: 0.001
  emphasis_lr: 0.025
  ridge: 0.0
  emphasis_init_std: 0.0  # a negative emphasis at the start makes the values diverge
