# @package _global_
steps: 100000
algo:
  family: linear
  rule: deeprl.streaming.linear_rules:${algo.name}
  init_std: 1.0
  scale: 100000  # step sizes decay as (1 + step / scale) ^ -power
  power: 0.0
