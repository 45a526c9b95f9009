# @package _global_
# Random actions never find the rewards of many tasks, so a new one is explored by the actor.
tables:
  behavior: online
