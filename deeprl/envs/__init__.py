"""Environments: spaces, the checked adapter, fast simulators, behaviour policies and collection."""
