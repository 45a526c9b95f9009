# @package _global_
network: linear
