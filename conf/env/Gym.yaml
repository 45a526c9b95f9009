defaults:
  - _self_
  - override /behavior@_global_.behavior: online

name: Gym
kind: gym
id: ???  # [module:]Id
kwargs: {}
eval_id: null  # another environment, which scores the policy
eval_kwargs: {}
max_episode_steps: null
interest: null  # start, or module:function
action_mask: true  # obey info["action_mask"], if the environment gives one
single: false  # only one instance can exist; set this if a second would not fail by itself
fast: true  # use a compiled equivalent of the simulator, where there is one
