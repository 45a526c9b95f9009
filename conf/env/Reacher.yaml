defaults: [Gym, _self_]
name: Reacher
kind: gym
id: ${case:${oc.select:recipe,default},{default:Reacher-v5,paper:Reacher-v4}}  # v4 is nearest to the paper's v2
action_type: box
