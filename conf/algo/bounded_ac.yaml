# @package _global_
defaults:
  - base/tabular
  - _self_
  - optional /recipe/bounded_ac: ${recipe}

algo:
  name: bounded_ac
  greedy_critic: true
  actor:
    schedule: polynomial
    by: visit
    lr: 1.0
    scale: 1
    power: 0.7
