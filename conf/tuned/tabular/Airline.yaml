# @package _global_
steps: 30000000
log:
  points: 20
