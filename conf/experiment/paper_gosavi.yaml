# @package _global_
# Table 1 and Figures 2 and 3 of the bounded actor-critic paper.
defaults:
  - override /algo: bounded_ac
  - override /env: Gosavi
  - override /recipe: paper

runs: 30
log:
  points: 200
