# @package _global_
defaults:
  - neural
  - _self_
  - optional /tuned/behavior: ${recipe}/${behavior}

algo:
  agent: deeprl.agents.actor_critic:ActorCritic
  time_limit_is_terminal: false
  max_critic_norm: null
  weighting:
    discount: ${if_finite:null,0.9}  # at most env.discount
    width: 0.3  # in the ratio, the policy's deviation is at least this
    normalize: true
    min_ess: ${if_finite:0.0,${case:${behavior.name},{fixed:0.1,online:0.7}}}
