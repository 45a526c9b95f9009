"""Learning from a log with no simulator, and estimating a policy's value from one."""
