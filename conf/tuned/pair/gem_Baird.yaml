# @package _global_
# The authors' step sizes, by features and then by the target policy's nearer probability of solid.
algo:
  lr: >-
    ${case:${env.features},{
    original: ${case:${env.solid},{0.1: 0.025, 0.3: 0.00625}},
    one_hot: ${case:${env.solid},{0.1: 0.2, 0.3: 0.05}},
    zero_hot: 0.0125,
    aliased: ${case:${env.solid},{0.1: 0.05, 0.3: 0.0125}}}}
