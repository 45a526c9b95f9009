# @package _global_
defaults:
  - base/actor_critic
  - _self_
  - optional /recipe/actor_critic: ${recipe}

algo:
  name: cofpac
  weighting:
    target: deeprl.agents.weightings:Emphasis
  emphasis:
    encoder: null
    hidden: [32, 32]
    activation: relu
    layer_norm: false
    last_scale: 0.01
    optimizer: adam
    weight_decay: 0.0
    lr: ${if_finite:0.01,0.003}
    schedule: linear
    delay: 0.0
    hold: 0.4
    scale: 1000
    power: 1.0
    rule: corrected_td  # gradient_td is the paper's GEM
    ridge: 0.0
    h_penalty: 1.0
    link: floor
    every_batch: false
    target_rate: 1.0
    target_every: 1
