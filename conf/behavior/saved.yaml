name: saved
path: ???  # a run directory
run: 0
std: 0.2  # continuous actions, whose bounds are -1 and 1 in these units
epsilon: 0.1  # discrete actions
