# @package _global_
defaults: [/preset/paper/released]
