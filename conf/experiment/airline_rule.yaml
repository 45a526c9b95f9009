# @package _global_
# A logistic rule of fare and time, from random acceptances. Choose the weighting with algo=cofpac|ace|offpac.
defaults:
  - override /env: Airline
  - override /behavior: uniform

steps: 400000
log:
  points: 5
env:
  interest: ${case:${algo.name},{cofpac:start,ace:null,offpac:null}}  # what suits each best

algo:
  envs: 40
  steps_per_update: 40
  replayed_batches: 1
  weighting:
    discount: null
    min_ess: 0.3
  actor:
    columns: [fare, fare*time]
    hidden: []
    optimizer: adam
    weight_decay: 0.0
    lr: 0.05
    delay: 0.2
    entropy: 0.0
    saturation: 0.0
  critic:
    hidden: [64, 64]
    activation: silu
    layer_norm: false
    twin: false
    lr: 0.003
    target_rate: 1.0
