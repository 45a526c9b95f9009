# @package _global_
# More exploration, and a pull toward the middle, keep the policy out of the tails that have no data.
algo:
  actor: {std: 0.1, saturation: 0.015, last_scale: 0.0}
