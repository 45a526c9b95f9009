# @package _global_
steps: 200000
env:
  discount: 0.998
log:
  points: 10
algo:
  warmup: 8000
  steps_per_update: 48
  critic: {quadratic: false, target_rate: 1.0}
