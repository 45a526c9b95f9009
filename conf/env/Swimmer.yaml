defaults: [Gym, _self_]
name: Swimmer
kind: gym
id: Swimmer-v5
action_type: box
