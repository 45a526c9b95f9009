name: ContinuousFork
kind: continuous_problem
target: deeprl.finite.problems:continuous_fork
discount: 1.0
interest: null
