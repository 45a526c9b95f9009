# The learner's or the problem's own behaviour; otherwise uniform.
name: ${oc.select:tables.behavior,default}
std: 0.3
epsilon: ${oc.select:tables.epsilon,0.2}
