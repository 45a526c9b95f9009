# @package _global_
defaults: [base/linear, _self_]
algo:
  name: gtd2
  learns: [v]
  lr: 0.005
  ridge: 0.0
