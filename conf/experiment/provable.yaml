# @package _global_
# As near to the theorem as the PyTorch agent goes: linear gradient-TD critics with a ridge, the true
# ratio, plain SGD, and an MLP actor whose step size over the critics' tends to 0.
network: linear_critics

algo:
  weighting: {discount: null, width: null, normalize: false}
  actor: {optimizer: sgd, weight_decay: 0.0, lr: 0.05, delay: 0.2, schedule: polynomial, scale: 1000, power: 0.9}
  emphasis:
    link: linear
    rule: gradient_td
    ridge: 1.0e-5
    h_penalty: 0.0
    optimizer: sgd
    weight_decay: 0.0
    lr: 0.3
    schedule: polynomial
    scale: 1000
    power: 0.6
  critic:
    twin: false
    centering: 0.0
    rule: ${algo.emphasis.rule}
    ridge: ${algo.emphasis.ridge}
    h_penalty: ${algo.emphasis.h_penalty}
    optimizer: ${algo.emphasis.optimizer}
    weight_decay: ${algo.emphasis.weight_decay}
    lr: ${algo.emphasis.lr}
    schedule: ${algo.emphasis.schedule}
    scale: ${algo.emphasis.scale}
    power: ${algo.emphasis.power}
