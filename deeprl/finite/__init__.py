"""Finite MDPs, the named problems, and exact solvers that share no code with the learners."""
