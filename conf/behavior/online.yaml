# The current policy with noise, after a uniform warm-up.
name: online
