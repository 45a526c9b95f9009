# @package _global_
# The authors' step sizes, by features and by the target policy's probability of solid.
tables:
  original: {0.1: 0.025, 0.3: 0.00625}
  one_hot: {0.1: 0.2, 0.3: 0.05}
  zero_hot: {0.1: 0.0125, 0.3: 0.0125}
  aliased: {0.1: 0.05, 0.3: 0.0125}
algo:
  lr: ${nearest:${env.solid},${oc.select:tables.${env.features},${tables.original}}}
