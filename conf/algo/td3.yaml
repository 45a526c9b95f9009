# @package _global_
defaults:
  - base/neural
  - _self_
  - optional /tuned/neural: ${env}

algo:
  name: td3
  family: td3
  agent: deeprl.agents.td3:TD3
  target_std: 0.05
  target_clip: 0.5
  actor:
    stochastic: false
