defaults: [Gym, _self_]
name: Pusher
kind: gym
id: Pusher-v5
action_type: box
