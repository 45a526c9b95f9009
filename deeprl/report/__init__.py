"""Reads run directories, and nothing else: statistics and figures."""
