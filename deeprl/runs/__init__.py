"""The one training loop, and what it trains, scores, logs and saves."""
