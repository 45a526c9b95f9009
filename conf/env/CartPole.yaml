defaults: [Gym, _self_]
name: CartPole
kind: gym
id: CartPole-v1
action_type: discrete
