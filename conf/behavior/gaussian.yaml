# Truncated to the action bounds, which are -1 and 1 in these units.
name: gaussian
mean: 0.0
std: 0.5
