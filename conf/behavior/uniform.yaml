name: uniform
