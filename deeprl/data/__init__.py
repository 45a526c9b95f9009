"""Spaces, simulators, behaviour policies, collection, replay and logs."""
