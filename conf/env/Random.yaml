name: Random
kind: problem
target: deeprl.finite.problems:random_problem
discount: 0.9
interest: null
states: 10
actions: 3
successors: 5
termination: 0.0
reward_scale: 1.0
seed: 0  # of the problem, not of the learner
features: null  # how many random features; null is one-hot
