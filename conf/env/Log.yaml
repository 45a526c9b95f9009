name: Log
kind: log
path: ???  # CSV, Parquet, .npz, or a Minari dataset's folder or id
columns: {}  # other names, as in env.columns.obs=[speed,angle] env.columns.reward=profit env.columns.time=when
actions: null  # declares this many discrete actions,
action_start: 0  # numbered from here
action_low: null  # declares continuous actions: one bound, or one for each dimension
action_high: null
holdout: 0.2  # the share of episodes kept back for deeprl.evaluate --data
discount: null  # null is 1 - 3 / (the episodes' time limit), between 0.9 and 0.99
interest: null
id: null  # a Gymnasium task that declares the spaces and scores the policy; never learned from
kwargs: {}
max_episode_steps: null
