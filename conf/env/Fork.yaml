name: Fork
kind: problem
target: deeprl.finite.problems:fork
discount: 1.0
interest: null
