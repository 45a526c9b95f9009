# @package _global_
network: linear_critics
