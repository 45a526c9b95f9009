# @package _global_
defaults: [base/linear, _self_]
algo:
  name: etd
  learns: [v]
  lr: 0.0005
