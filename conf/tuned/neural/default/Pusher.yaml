# @package _global_
steps: 200000
algo:
  warmup: 8000
  steps_per_update: 48
  actor: {activation: silu, lr: 0.002}
  critic: {activation: silu, twin: false}
