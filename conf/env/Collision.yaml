name: Collision
kind: problem
target: deeprl.finite.problems:collision
discount: 0.9
interest: null
