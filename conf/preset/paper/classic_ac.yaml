# @package _global_
defaults: [paper/bounded_ac]
