# @package _global_
# The one config for fixed behaviours; tuned/behavior has the one for learning online.
# On a finite problem, the critic is smaller and smoother, and the actor waits until it has settled.
defaults:
  - _self_
  - optional /tuned/neural: ${recipe}/${env}

steps: ${if_finite:20000,null}  # null is 50,000, or a million with over two action dimensions
log:
  points: 20

algo:
  family: neural
  encoder: auto  # a small convolutional one for images; or flatten; or your own, as module:Class
  envs: 10
  warmup: 2000
  steps_per_update: null  # null is 16, or as many more as keep the updates to 5,000
  batch_size: 256
  replayed_batches: ${if_finite:1,2}
  fresh_batch: false
  replay_size: null  # how many of the latest transitions are sampled; null is all
  recency: false
  focus: null  # the share of a log to learn from, best episodes first; null looks for a better logger in it
  standardize: true
  scale_by_return: false
  longest_horizon: 50  # the most that 1 / (1 - discount) is, unless env.discount is given
  capture: null  # record one update and replay it; null does so unless a class is your own
  actor:
    encoder: null  # null is algo.encoder
    hidden: [64, 64]
    activation: ${if_finite:relu,silu}
    layer_norm: false
    last_scale: 0.01
    optimizer: muon
    weight_decay: ${if_finite:0.05,0.02}
    lr: ${if_finite:0.004,0.002}
    schedule: linear
    delay: ${if_finite:0.3,0.0}
    hold: 0.4
    scale: 1000
    power: 1.0
    columns: null
    bias: null
    stochastic: true
    std: 0.05
    learn_std: false
    truncated: true
    squashed: false
    entropy: 0.02
    entropy_lr: 0.0
    target_entropy: -0.5
    target_share: 0.1
    saturation: 0.0005
    trust: 1.0
  critic:
    encoder: null
    hidden: ${if_finite:[32,32],[128,128]}
    activation: silu
    layer_norm: true
    last_scale: 0.1
    optimizer: muon
    weight_decay: ${if_finite:0.05,0.02}
    lr: ${if_finite:0.01,0.005}
    schedule: linear
    delay: 0.0
    hold: 0.4
    scale: 1000
    power: 1.0
    kind: action
    rule: semi_gradient
    ridge: 0.0
    h_penalty: 0.0
    bins: 0
    n_step: 1
    twin: ${if_finite:false,true}
    pessimism: 1.0
    quadratic: false
    centering: 0.05
    target_rate: ${if_finite:0.3,0.2}
    target_every: 1
