# @package _global_
defaults: [/preset/paper/bounded_ac]
