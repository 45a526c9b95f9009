defaults:
  - _self_
  - env: Reacher
  - behavior: default

env:
  discount: null
out: ???
steps: 50000
seed: 0
