# @package _global_
algo:
  steps_per_update: 20
  replayed_batches: 2
  actor: {activation: silu, weight_decay: 0.02}
  critic: {activation: silu, hidden: [64, 64], weight_decay: 0.02, centering: 0.0, target_rate: 0.2}
