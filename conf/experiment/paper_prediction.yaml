# @package _global_
# GEM-ETD against ETD (algo=etd), over the step sizes 0.1 / 2^k.
defaults:
  - override /algo: gem_etd
  - override /env: Baird

runs: 30
steps: 100000
env:
  solid: 0.05
log:
  tensorboard_runs: 0
algo:
  emphasis_init_std: 1.0  # as under recipe=paper
  lr: [1.00000e-01, 5.00000e-02, 2.50000e-02, 1.25000e-02, 6.25000e-03,
       3.12500e-03, 1.56250e-03, 7.81250e-04, 3.90625e-04, 1.95313e-04,
       9.76563e-05, 4.88281e-05, 2.44141e-05, 1.22070e-05, 6.10352e-06,
       3.05176e-06, 1.52588e-06, 7.62939e-07, 3.81470e-07, 1.90735e-07]
