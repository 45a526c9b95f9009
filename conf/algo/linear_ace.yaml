# @package _global_
defaults: [base/linear_control, _self_]
algo:
  name: linear_ace
  learns: [policy, q]
  lam: 1.0
