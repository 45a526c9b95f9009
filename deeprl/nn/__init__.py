"""The parts of a PyTorch agent: stacked modules, distributions, optimisers, replay and capturing."""
