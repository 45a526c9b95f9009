# @package _global_
defaults: [base/linear, _self_]
steps: 1000000
algo:
  name: semi_gradient_emphasis
  learns: [emphasis]
  lr: 0.01
