# @package _global_
defaults: [base/linear, _self_]
algo:
  name: gq2
  learns: [q]
  lr: 0.005
  ridge: 0.0
