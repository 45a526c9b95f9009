"""Using several cores: claiming them, the worker pool, and stop signals."""
