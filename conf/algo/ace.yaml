# @package _global_
defaults: [base/actor_critic, _self_]
algo:
  name: ace
  weighting:
    target: deeprl.agents.weightings:FollowOn
    lam: 0.9
    window: 8
