# @package _global_
network: default
