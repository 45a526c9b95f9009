# @package _global_
defaults: [base/linear, _self_]
steps: 1000000
algo:
  name: gem
  learns: [emphasis]
  lr: 0.02
  ridge: 0.0
