defaults: [Gym, _self_]
name: Hopper
kind: gym
id: Hopper-v5
action_type: box
