# @package _global_
# Our default recipe, for the same figure.
defaults:
  - override /env: Reacher

runs: 30
