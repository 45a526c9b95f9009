"""PyTorch agents, one to a file. They see batches, never an environment, a logger or Hydra."""
