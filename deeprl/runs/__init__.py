"""Run directories: their files and formats, and the agents and policies saved in them."""
