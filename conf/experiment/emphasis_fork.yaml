# @package _global_
# The emphasis network under a fixed target policy.
defaults:
  - override /algo: cofpac
  - override /env: Fork

algo:
  actor:
    lr: 0.0
    last_scale: 0.0
    bias: [0.0, -2.1972245773]  # (0.9, 0.1)
