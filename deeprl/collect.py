"""`python -m deeprl.collect`: see `--help`."""

from deeprl.config import cli

if __name__ == "__main__":
    cli.collect()
