name: online
std: 0.3
epsilon: 0.2
