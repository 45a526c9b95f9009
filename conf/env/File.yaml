name: File
kind: mdp
target: deeprl.finite.files:read_mdp
path: ???
discount: null
average: false  # reward per unit of time, instead of a discount
minimize: false  # the rewards are costs
restart: 50  # steps after which learning jumps to a random state, so that it sees them all
