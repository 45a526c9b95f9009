# @package _global_
# GEM against the follow-on trace (algo=followon). The paper varies env.features and env.solid.
defaults:
  - override /algo: gem
  - override /env: Baird

runs: 30
log:
  every: 1000
  tensorboard_runs: 0
