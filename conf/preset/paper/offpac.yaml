# @package _global_
defaults: [paper/released]
