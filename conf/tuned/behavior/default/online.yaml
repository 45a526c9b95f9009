# @package _global_
# The one config for learning online, on any task.
steps: null  # 100,000 for each action dimension, and at most 300,000
log:
  points: 10

behavior:
  std: null  # the policy explores by its own distribution
  epsilon: null
  hold: 16  # random actions are held until this many steps have shown that the state matters

algo:
  envs: 16
  warmup: 5000
  steps_per_update: 16
  replayed_batches: 2  # critic steps for each actor step
  recency: true
  scale_by_return: true
  longest_horizon: 200
  actor:
    hidden: [128, 128]
    activation: relu
    weight_decay: 0.05
    layer_norm: true
    lr: 0.0015
    hold: 0.3
    squashed: true
    std: 0.6  # at the start
    entropy: 0.03  # at the start
    entropy_lr: 0.01
    saturation: 0.0
  critic:
    hidden: [128, 128]
    activation: relu
    weight_decay: 0.05
    layer_norm: true
    lr: 0.003
    hold: 0.3
    bins: 51
    n_step: null  # a thirtieth of the horizon, and at most 3
    twin: true
    pessimism: 0.5
    quadratic: false
    centering: 0.0
    target_rate: 0.05
