# @package _global_
algo:
  lr: 1.5e-6
