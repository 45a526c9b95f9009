# @package _global_
defaults:
  - base/neural
  - _self_
  - optional /recipe/td3: ${recipe}

algo:
  name: td3
  agent: deeprl.agents.td3:TD3
  target_std: 0.05
  target_clip: 0.5
  actor:
    stochastic: false
  critic:
    twin: true  # whatever the task's config says
