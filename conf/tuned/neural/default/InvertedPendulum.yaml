# @package _global_
# Random episodes last a few steps, and never show the cart reaching the rail. Extra pessimism keeps the
# policy among the states that the data covers. The range that works is narrow: 2.5 and 6 both fail often.
algo:
  critic: {hidden: [64, 64], pessimism: 4.0}
