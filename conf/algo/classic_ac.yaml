# @package _global_
defaults: [bounded_ac, _self_]
algo:
  name: classic_ac
  bound: null  # projects the preferences onto [-bound, bound]
