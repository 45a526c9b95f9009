# @package _global_
defaults:
  - base/neural
  - optional /tuned/behavior: ${recipe}/${behavior}
  - _self_
  - optional /recipe/sac: ${recipe}

algo:
  name: sac
  agent: deeprl.agents.sac:SAC
  actor:
    squashed: true
    std: 0.6
    entropy_lr: 0.01
    saturation: 0.0
  critic:
    twin: true  # whatever the task's config says
