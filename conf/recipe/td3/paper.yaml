# @package _global_
# TD3's published settings, on COF-PAC's 64-64 networks, with one critic step for each transition.
recipe: paper
precision: float32
steps: 100000
log:
  every: 1000
env:
  discount: 0.99

behavior:
  std: 0.1

algo:
  warmup: 1000
  steps_per_update: 2
  batch_size: 100
  replayed_batches: 2
  standardize: false
  target_std: 0.2
  target_clip: 0.5
  actor:
    hidden: [64, 64]
    activation: relu
    layer_norm: false
    last_scale: 0.1
    optimizer: adam
    weight_decay: 0.0
    lr: 0.001
    schedule: constant
    delay: 0.0
    saturation: 0.0
  critic:
    hidden: [64, 64]
    activation: relu
    layer_norm: false
    last_scale: 0.1
    optimizer: adam
    weight_decay: 0.0
    lr: 0.001
    schedule: constant
    twin: true
    quadratic: false
    centering: 0.0
    target_rate: 0.0025031328  # with each critic step, which makes 0.005 for each actor step
