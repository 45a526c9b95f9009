defaults:
  - Gym
  - _self_
  - override /behavior@_global_.behavior: uniform  # as in the paper

name: Reacher
kind: gym
id: ${case:${oc.select:recipe,default},{default:Reacher-v5,paper:Reacher-v4}}  # v4 is nearest to the paper's v2
action_type: box
