# @package _global_
steps: 50000
algo:
  steps_per_update: 16
  replayed_batches: 1
  actor: {activation: relu, lr: 0.006, weight_decay: 0.05}
  critic:
    hidden: [64, 256]
    activation: relu
    layer_norm: false
    twin: false
    quadratic: true
    lr: 0.006
    weight_decay: 0.05
    target_rate: 0.3
