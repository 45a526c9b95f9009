defaults:
  - _self_
  - env: Reacher
  - behavior: default

out: ???
steps: 50000
seed: 0
