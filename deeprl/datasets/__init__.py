"""Logs: their files and columns, and the model of the policy that wrote them."""
