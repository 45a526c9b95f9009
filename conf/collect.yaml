defaults:
  - _self_
  - behavior: default
  - env: Reacher
  - override behavior: uniform  # also on the tasks that are trained on online

env:
  discount: null
out: ???
steps: 50000
seed: 0
