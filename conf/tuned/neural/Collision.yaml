# @package _global_
defaults: [finite]
