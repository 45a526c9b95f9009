# @package _global_
defaults:
  - base/neural
  - optional /tuned/behavior: ${recipe}/${behavior}
  - _self_
  - optional /recipe/td3: ${recipe}

behavior:
  std: 0.2

algo:
  name: td3
  agent: deeprl.agents.td3:TD3
  target_std: 0.05
  target_clip: 0.5
  actor:
    stochastic: false
    squashed: false
    std: 0.05
    entropy: 0.02
    entropy_lr: 0.0
    saturation: 0.0005
  critic:
    twin: true  # whatever the task's config says
