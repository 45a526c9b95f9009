name: Baird
kind: problem
target: deeprl.finite.problems:baird
discount: 0.99
interest: null
features: original  # or one_hot, zero_hot, aliased
solid: 0.1  # the target policy's probability of the solid action
classic: false  # solid always, no rewards, and the weights from which TD diverges
