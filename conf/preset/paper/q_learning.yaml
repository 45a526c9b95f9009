# @package _global_
defaults: [paper/gosavi]
