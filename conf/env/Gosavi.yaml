name: Gosavi
kind: problem
target: deeprl.finite.operations:gosavi
discount: 0.8
interest: null
