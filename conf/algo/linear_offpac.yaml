# @package _global_
defaults: [base/linear_control, _self_]
algo:
  name: linear_offpac
  learns: [policy, q]
