"""Learners that take one transition at a time, compiled with Numba from `deeprl.rules`."""
