"""`python -m deeprl.collect`: see `--help`."""

from deeprl import cli

if __name__ == "__main__":
    cli.collect()
