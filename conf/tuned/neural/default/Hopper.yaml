# @package _global_
steps: 1000000
log:
  points: 10
algo:
  warmup: 40000
  steps_per_update: 200
  critic: {quadratic: false, pessimism: 2.0}
