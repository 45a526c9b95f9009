# @package _global_
defaults: [Hopper, _self_]
steps: 200000
algo:
  warmup: 8000
  steps_per_update: 48
