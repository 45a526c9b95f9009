# @package _global_
defaults:
  - base/actor_critic
  - _self_
  - optional /recipe/actor_critic: ${recipe}

algo:
  name: offpac
  weighting:
    target: deeprl.agents.weightings:Interest
