# @package _global_
# The paper's Reacher protocol. Its other curves are algo=ace and algo=td3.
defaults:
  - override /env: Reacher
  - override /recipe: paper

runs: 30
