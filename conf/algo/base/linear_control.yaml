# @package _global_
defaults: [linear, _self_]
steps: 300000
algo:
  init_std: 0.0
  lr: 0.05
  power: 0.6
  actor_lr: 0.0015
  actor_power: 0.7  # above `power`, so that the actor-to-critic ratio tends to 0
  ridge: 1.0e-6
  radius: 1000.0  # C0
