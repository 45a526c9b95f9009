"""From Hydra's config to checked settings and objects. No other package knows Hydra."""
