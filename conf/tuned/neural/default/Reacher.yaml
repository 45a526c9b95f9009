# @package _global_
steps: 50000
algo:
  steps_per_update: 16
  actor: {activation: relu, lr: 0.006}
  critic: {activation: relu, hidden: [64, 256], layer_norm: false, twin: false, lr: 0.006, target_rate: 0.3}
