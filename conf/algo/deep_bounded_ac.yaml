# @package _global_
defaults: [base/neural, _self_]

steps: 50000
behavior:
  epsilon: 0.1

algo:
  name: deep_bounded_ac
  agent: deeprl.agents.bounded:BoundedActorCritic
  steps_per_update: 16
  replayed_batches: 1
  longest_horizon: 100
  actor:
    activation: relu
    weight_decay: 0.05
    stochastic: false
    lr: 0.001
    delay: 0.0
  critic:
    kind: state
    hidden: [64, 64]
    activation: relu
    lr: 0.005
    weight_decay: 0.05
    twin: false
    centering: 0.0
    target_rate: 1.0
