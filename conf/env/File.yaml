defaults:
  - _self_
  - override /behavior@_global_.behavior: online  # for PyTorch agents

name: File
kind: mdp
target: deeprl.finite.files:read_mdp
path: ???
discount: null
average: false  # reward per unit of time, instead of a discount
minimize: false  # the rewards are costs
terminal: []  # states that are meant to have no row, though their names are close to others
p_layout: null  # the axes of an .npz's P: ASS, SAS or SSA; null infers them
r_layout: null  # those of R: SA, AS, S, or one of P's
t_layout: null  # those of T, as for R
start: null  # where the score is taken: a state, a table of state,probability, or an array's name
features: null  # for PyTorch agents: a table by state, or an array's name; null takes an array named features
restart: 50  # steps after which learning jumps to a random state, so that it sees them all
interest: null
