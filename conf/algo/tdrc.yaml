# @package _global_
defaults: [base/linear, _self_]
algo:
  name: tdrc
  learns: [v]
  lr: 0.005
  h_penalty: 1.0
