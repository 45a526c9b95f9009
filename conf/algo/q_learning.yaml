# @package _global_
defaults: [base/tabular, _self_]
algo:
  name: q_learning
