# @package _global_
algo:
  emphasis_init_std: 1.0
