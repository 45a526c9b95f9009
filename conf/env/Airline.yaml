name: Airline
kind: mdp
target: deeprl.finite.operations:airline
baselines: deeprl.finite.operations:airline_baselines
seats: 40
periods: 120
