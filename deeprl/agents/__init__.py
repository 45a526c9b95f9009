"""PyTorch learners. They see batches and noise, never an environment, a logger or Hydra."""
