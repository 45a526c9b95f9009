# @package _global_
defaults:
  - base/actor_critic
  - _self_
  - optional /recipe/actor_critic: ${recipe}

algo:
  name: ace
  weighting:
    target: deeprl.agents.weightings:FollowOn
    lam: ${case:${recipe},{default:0.9,paper:1.0}}
    window: 8
