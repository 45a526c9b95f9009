# Later entries override earlier ones, and the command line overrides them all.
# `tables` holds values that other files look up; it is no part of the job.
defaults:
  - _self_
  - algo: cofpac
  - optional tuned/pair: ${algo}_${env}
  - optional preset: ${recipe}/${algo}
  - env: Reacher  # after algo, whose files can then look it up
  - behavior: default
  - network: default
  - recipe: default
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

resume: null
seed: 0
runs: 1
device: auto
workers: null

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
