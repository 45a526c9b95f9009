# @package _global_
defaults:
  - base/neural
  - _self_

tables:
  behavior: ${oc.select:tables.bounded_behavior.${env.kind},default}
  epsilon: 0.1
  bounded_behavior: {gym: online}

algo:
  name: deep_bounded_ac
  family: deep_bounded
  agent: deeprl.agents.bounded:BoundedActorCritic
  actor:
    stochastic: false
    lr: 0.001
  critic:
    kind: state
    hidden: [64, 64]
    twin: false
    centering: 0.0
    target_rate: 1.0
