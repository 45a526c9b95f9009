defaults: [Gym, _self_]
name: InvertedPendulum
kind: gym
id: InvertedPendulum-v5
action_type: box
