# @package _global_
defaults: [base/linear_control, _self_]
algo:
  name: linear_cofpac
  learns: [policy, q, emphasis]
  emphasis_lr: ${algo.lr}
