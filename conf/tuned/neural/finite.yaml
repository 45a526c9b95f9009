# @package _global_
# Shared by the finite problems, where the emphasis keeps the problem's own discount.
steps: 20000
tables:
  emphasis_discount: null
algo:
  actor: {lr: 0.0005}
