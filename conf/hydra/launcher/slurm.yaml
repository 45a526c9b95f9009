# python -m deeprl.train -m hydra/launcher=slurm hydra.launcher.partition=NAME ...
defaults: [submitit_slurm]

timeout_min: 60
max_num_timeout: 1000  # at the time limit, a job saves a checkpoint and is queued again
signal_delay_s: 120
cpus_per_task: 4
mem_gb: 8
