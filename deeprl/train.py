"""`python -m deeprl.train`: see `--help`."""

from omegaconf import DictConfig

from deeprl import cli, launch


def main(config: DictConfig) -> float:
    """Train one job, and return its score for Hydra's sweepers."""
    return launch.from_hydra(config)


if __name__ == "__main__":
    cli.train(main)
