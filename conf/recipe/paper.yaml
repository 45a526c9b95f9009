# @package _global_
# Its settings are in preset/paper/, one file for each algo.
recipe: paper
