# @package _global_
recipe: paper
algo:
  critic: {schedule: polynomial, by: step, lr: 0.45454545454545453, scale: 11, power: 1.0}  # 5 / (k + 10)
  explore:
    rule: geometric
    by: step
    among: all  # fits the paper's Table 1; its text says `others`
    epsilon: 0.5
    decay: 0.999
    scale: 1
    power: 1.0
  averaging: null
