defaults: [Gym, _self_]
name: Pendulum
kind: gym
id: Pendulum-v1
action_type: box
