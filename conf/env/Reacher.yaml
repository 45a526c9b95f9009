defaults: [Gym, _self_]
name: Reacher
kind: gym
id: ${oc.select:tables.reacher,Reacher-v5}
action_type: box
