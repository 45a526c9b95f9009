# @package _global_
network: mlp
