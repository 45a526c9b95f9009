name: GosaviSMDP
kind: mdp
target: deeprl.finite.gosavi:gosavi_smdp
average: true
rate: 0.01  # if not average, a sojourn of t is discounted by exp(-rate t)
