# @package _global_
algo:
  actor: {hidden: [64, 64, 64], lr: 0.007}  # a third layer copies a sharp controller better
