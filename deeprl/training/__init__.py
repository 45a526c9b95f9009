"""The training loop, and what connects each kind of learner to it."""
