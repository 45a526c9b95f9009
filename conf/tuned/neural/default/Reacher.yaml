# @package _global_
algo:
  actor: {activation: relu, lr: 0.006}
  critic: {activation: relu, hidden: [64, 256], layer_norm: false, twin: false, lr: 0.006, target_rate: 0.3}
