"""Scoring a policy: by episodes, exactly, or from a log; and video."""
