# @package _global_
defaults: [base/linear, _self_]
steps: 1000000
algo:
  name: followon
  learns: [trace]
