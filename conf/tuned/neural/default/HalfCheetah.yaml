# @package _global_
steps: 1000000
env:
  discount: 0.98
log:
  points: 10
algo:
  warmup: 40000
  steps_per_update: 200
  replayed_batches: 2
  actor: {activation: silu, lr: 0.002, weight_decay: 0.02, saturation: 0.001}
  critic: {activation: silu, hidden: [128, 128], quadratic: false, weight_decay: 0.02, target_rate: 0.2}
