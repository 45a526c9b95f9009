# @package _global_
# The critics that `deeprl.evaluate --data` fits for a fixed policy.
algo:
  critic:
    activation: silu
    lr: 0.005
    hold: 0.2
    weight_decay: 0.0
    target_rate: 0.5
