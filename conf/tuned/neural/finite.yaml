# @package _global_
# Shared by the finite problems. The actor must be slow enough for the critics to keep up.
steps: 30000
tables:
  emphasis_discount: null  # the problem's own
  emphasis_lr: 0.01
algo:
  steps_per_update: 10
  actor: {lr: 0.0003, weight_decay: 0.0}
  critic: {weight_decay: 0.0}
