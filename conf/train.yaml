# Later entries override earlier ones, and the command line overrides them all.
defaults:
  - _self_
  - algo: cofpac  # its file includes the task's tuning from tuned/, or what the recipe changes from recipe/
  - optional tuned/pair: ${algo}_${env}
  - behavior: default  # the task's file may choose another
  - env: Reacher  # Hydra lets a file look up only the choices below it in this list
  - optional recipe: default
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

resume: null
init: null  # an earlier run's directory, whose networks this one starts from
recipe: default
network: default  # or mlp, which is the same; linear; linear_critics
seed: 0
runs: 1
device: auto
precision: auto  # bfloat16 in wide hidden layers, where the hardware makes that faster; or float32; or bfloat16
workers: null

env:
  discount: null  # null is 1 - 3 / (the time limit), from 0.9 to what algo.longest_horizon allows; tabular learners take 0.99

behavior:  # the noise around an online policy
  std: 0.3
  epsilon: 0.2
  hold: 0

log:
  every: null  # steps between logged points; null gives `points` of them
  points: 100
  episodes: 10
  final_episodes: 100
  tensorboard_runs: 32  # runs with curves of their own; the mean covers all
  checkpoint_seconds: 60
  progress: true

hydra:
  output_subdir: null
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}_${algo.name}_${env.name}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
    subdir: ${hydra.job.num}
