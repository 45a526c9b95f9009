name: Gym
kind: gym
id: ???  # [module:]Id
kwargs: {}
max_episode_steps: null
# null is 1 - 3 / (the time limit), between 0.9 and 0.99; tabular learners take 0.99.
discount: ${oc.select:tables.discount,null}
interest: null  # module:function
fast: true  # use a compiled equivalent of the simulator, where there is one
