# @package _global_
algo:
  actor: {lr: 0.007}
