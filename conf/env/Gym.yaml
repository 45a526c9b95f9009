name: Gym
kind: gym
id: ???  # [module:]Id
kwargs: {}
eval_id: null  # another environment, which scores the policy
eval_kwargs: {}
max_episode_steps: null
interest: null  # module:function
fast: true  # use a compiled equivalent of the simulator, where there is one
