name: Log
kind: log
path: ???  # CSV, Parquet, .npz, HDF5, or a Minari dataset's folder or id
columns: {}  # other names, as in env.columns.obs=[speed,angle] env.columns.reward=profit env.columns.time=when
categories: null  # the columns of numbers that are ids and not amounts; null finds them. Text always is a category
terminates: null  # with no terminated column: never, last_row (of each episode), or every_row for one-step episodes
max_gap: null  # a longer step of the time column cuts the episode (seconds, for dates); null follows the usual step
max_missing: null  # the share of rows that may be left out for empty cells; null is 0.1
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
