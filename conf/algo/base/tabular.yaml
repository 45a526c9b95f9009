# @package _global_
defaults:
  - _self_
  - optional /tuned/tabular: ${env}
  - optional /recipe/tabular: ${recipe}

steps: 2000000
log:
  points: 50

# Step sizes are log(k) / k, or lr (1 + (k - 1) / scale) ^ -power, where k counts steps or visits.
algo:
  family: tabular
  rule: deeprl.streaming.tabular_rules:${algo.name}
  critic:
    schedule: polynomial
    by: visit
    lr: 0.5
    scale: null  # null is 6 / (1 - discount)
    power: 1.0
  explore:
    rule: algebraic  # epsilon (1 + (k - 1) / scale) ^ -power; geometric is epsilon decay ^ k; or boltzmann
    by: visit
    among: all  # or only the `others`, the non-greedy actions
    epsilon: 1.0
    scale: 300
    power: 0.5
    decay: 0.999
    temperature: 1.0
  averaging: 3.0  # report values averaged with weight k ^ this; null reports the last ones
  eta: 0.99  # the contraction of the average-reward form
