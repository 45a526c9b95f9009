# @package _global_
algo:
  actor: {activation: silu, lr: 0.01}
  critic: {activation: silu, hidden: [64, 64], lr: 0.01, target_rate: 0.8}
