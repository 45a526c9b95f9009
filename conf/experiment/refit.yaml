# @package _global_
# The critics that `deeprl.evaluate --data` fits for a fixed policy.
algo:
  critic:
    hidden: [64, 64]
    activation: silu
    lr: 0.008
    hold: 0.2
    weight_decay: 0.0
    target_rate: 0.5
