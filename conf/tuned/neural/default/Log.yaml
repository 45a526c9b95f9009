# @package _global_
# The one config for logs. Its number of steps follows from the log's size.
algo:
  steps_per_update: 16
  replayed_batches: 1
  longest_horizon: 100
  actor:
    hidden: [64, 64, 64]  # a third layer copies a sharp controller better
    activation: relu
    lr: 0.007
    trust: auto  # 1 if some episode terminates, and otherwise 2.5
    weight_decay: 0.05
  critic: {hidden: [96, 96], activation: relu, quadratic: true, weight_decay: 0.05, target_rate: 0.3}
