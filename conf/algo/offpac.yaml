# @package _global_
defaults: [base/actor_critic, _self_]
algo:
  name: offpac
  weighting:
    target: deeprl.agents.weightings:Interest
