# @package _global_
steps: 50000000
log:
  points: 20
