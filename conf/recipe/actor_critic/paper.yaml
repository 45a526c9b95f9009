# @package _global_
# The recipe of the code released with COF-PAC.
recipe: paper
precision: float32
steps: 100000
log:
  points: 100
  every: 1000
env:
  discount: 0.99

algo:
  envs: 10
  warmup: 1000
  steps_per_update: 10
  batch_size: 100
  replayed_batches: 1
  fresh_batch: true
  standardize: false
  time_limit_is_terminal: true
  max_critic_norm: 0.5
  weighting:
    discount: null
    width: null
    normalize: false
    min_ess: 0.0
  actor:
    hidden: [64, 64]
    activation: relu
    layer_norm: false
    last_scale: 0.001
    optimizer: rmsprop
    weight_decay: 0.0
    lr: 0.001
    schedule: constant
    delay: 0.0
    std: 0.6931471805599453  # softplus(0)
    learn_std: true
    truncated: false
    entropy: 0.01
    saturation: 0.0
  critic:
    hidden: [64, 64]
    activation: relu
    layer_norm: false
    last_scale: 0.001
    optimizer: rmsprop
    weight_decay: 0.0
    lr: 0.001
    schedule: constant
    kind: state
    twin: false
    centering: 0.0
    target_rate: 1.0
    target_every: 200
    max_rho: 1.0
    max_actor_rho: 2.0
  emphasis:
    hidden: [64, 64]
    activation: relu
    layer_norm: false
    last_scale: 0.001
    optimizer: rmsprop
    weight_decay: 0.0
    lr: 0.001
    schedule: constant
    rule: semi_gradient
    link: softplus
    every_batch: true
    target_rate: 1.0
    target_every: 200
