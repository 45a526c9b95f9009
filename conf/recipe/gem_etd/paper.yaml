# @package _global_
recipe: paper
algo:
  emphasis_init_std: 1.0
