defaults:
  - _self_
  - override /behavior@_global_.behavior: online  # for PyTorch agents

name: Airline
kind: mdp
target: deeprl.finite.airline:airline
baselines: deeprl.finite.airline:airline_baselines
seats: 40
periods: 120
interest: null
