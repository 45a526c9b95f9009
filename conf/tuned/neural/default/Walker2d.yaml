# @package _global_
steps: 200000
env:
  discount: 0.95
log:
  points: 10
algo:
  warmup: 8000
  steps_per_update: 96
  critic: {hidden: [64, 64], quadratic: false}
