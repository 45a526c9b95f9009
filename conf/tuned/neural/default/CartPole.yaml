# @package _global_
# As on InvertedPendulum, pessimism keeps the cart where random episodes have been.
algo:
  critic: {hidden: [64, 64], pessimism: 3.0}
