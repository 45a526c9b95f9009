defaults: [Gym, _self_]
name: Walker2d
kind: gym
id: Walker2d-v5
action_type: box
