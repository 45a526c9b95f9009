# @package _global_
defaults: [/preset/paper/gosavi, _self_]
algo:
  greedy_critic: false
  actor: {schedule: log, by: step, lr: 1.0}
