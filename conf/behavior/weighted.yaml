# Discrete actions at random, each with a chance in proportion to its weight.
name: weighted
weights: ???
