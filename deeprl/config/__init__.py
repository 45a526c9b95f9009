"""From Hydra's config to typed settings, and nothing else."""
