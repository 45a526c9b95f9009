# @package _global_
defaults: [/preset/paper/released, _self_]
algo:
  emphasis:
    hidden: [64, 64]
    activation: relu
    layer_norm: false
    last_scale: 0.001
    optimizer: rmsprop
    weight_decay: 0.0
    lr: 0.001
    schedule: constant
    rule: semi_gradient
    link: softplus
    every_batch: true
    target_rate: 1.0
    target_every: 200
