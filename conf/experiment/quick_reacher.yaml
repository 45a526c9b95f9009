# @package _global_
# The shortest way we know to a return of -5 on Reacher.
defaults:
  - override /env: Reacher

steps: 40000
log:
  points: 4
algo:
  steps_per_update: 32
  actor: {lr: 0.012}
  critic: {lr: 0.01}
