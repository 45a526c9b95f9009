# @package _global_
steps: null  # follows from the size of the log
algo:
  steps_per_update: 16
  actor: {hidden: [64, 64, 64], lr: 0.007}  # a third layer copies a sharp controller better
