# @package _global_
# SAC's published settings (Haarnoja et al., 2018, with a tuned temperature).
recipe: paper
precision: float32
steps: 1000000
env:
  discount: 0.99

behavior:
  std: null
  epsilon: null

algo:
  envs: 1
  warmup: 1000
  steps_per_update: 1
  batch_size: 256
  replayed_batches: 1
  standardize: false
  actor:
    hidden: [256, 256]
    activation: relu
    layer_norm: false
    last_scale: 0.1
    optimizer: adam
    weight_decay: 0.0
    lr: 0.0003
    schedule: constant
    delay: 0.0
    std: 1.0
    entropy: 1.0
    entropy_lr: 0.0003
    target_entropy: -1.0
  critic:
    hidden: [256, 256]
    activation: relu
    layer_norm: false
    optimizer: adam
    weight_decay: 0.0
    lr: 0.0003
    schedule: constant
    pessimism: 1.0
    quadratic: false
    centering: 0.0
    target_rate: 0.005
