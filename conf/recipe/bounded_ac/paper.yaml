# @package _global_
recipe: paper
algo:
  greedy_critic: false
  actor: {schedule: log, by: step, lr: 1.0}
