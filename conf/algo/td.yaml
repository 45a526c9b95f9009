# @package _global_
defaults: [base/linear, _self_]
algo:
  name: td
  learns: [v]
  lr: 0.01
