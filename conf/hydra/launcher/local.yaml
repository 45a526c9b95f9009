# python -m deeprl.train -m hydra/launcher=local ...
defaults: [joblib]

n_jobs: -1
batch_size: 1
