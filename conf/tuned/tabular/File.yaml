# @package _global_
steps: 10000000  # a file may hold many thousands of state-action pairs
