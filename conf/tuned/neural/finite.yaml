# @package _global_
# Shared by the finite problems. The actor waits until the critics have settled.
steps: 20000
tables:
  emphasis_discount: null  # the problem's own
  emphasis_lr: 0.01
algo:
  actor: {lr: 0.004, delay: 0.3}
  critic: {hidden: [32, 32], activation: silu, lr: 0.01, twin: false, quadratic: false}
