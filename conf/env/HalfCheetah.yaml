defaults: [Gym, _self_]
name: HalfCheetah
kind: gym
id: HalfCheetah-v5
action_type: box
