# @package _global_
defaults: [base/neural, _self_]

algo:
  name: bc
  agent: deeprl.agents.cloning:Cloning
  focus: 1.0  # 0.1 clones the best tenth of the log
  actor:
    trust: null
