name: Gosavi
kind: problem
target: deeprl.finite.gosavi:gosavi
discount: 0.8
interest: null
