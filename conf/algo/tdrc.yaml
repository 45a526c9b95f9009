# @package _global_
defaults: [base/linear, _self_]
algo:
  name: tdrc
  learns: [v]
  lr: 0.001
  h_penalty: 1.0
