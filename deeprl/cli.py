"""The commands that take Hydra's overrides."""

import argparse
import os
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

import hydra
import yaml
from omegaconf import DictConfig

from deeprl import launch
from deeprl.command import as_command
from deeprl.config import compose

TRAIN_HELP = """\
usage: python -m deeprl.train [group=choice ...] [key=value ...] [-m]

Examples:
  python -m deeprl.train algo=cofpac env=Reacher
  python -m deeprl.train algo=ace env=Reacher recipe=paper runs=30
  python -m deeprl.train algo=gem env=Baird env.features=one_hot runs=30 algo.lr=[0.05,0.2]
  python -m deeprl.train algo=bounded_ac env=File env.path=machine.csv env.discount=0.95
  python -m deeprl.train algo=td3 env=Pendulum-v1 env.kwargs.g=3
  python -m deeprl.train algo=my_module:MyAgent env=CartPole algo.encoder=my_module:MyEncoder
  python -m deeprl.train algo=cofpac env=Log env.path=log.csv
  python -m deeprl.train -m algo=cofpac,offpac env=Fork
  python -m deeprl.train resume=DIR [steps=N]

Choices:
{choices}

env also takes any Gymnasium id, and algo an agent of your own as module:Class.

Common keys:
  steps=N               transitions for each run
  runs=N seed=S         train seeds S to S + N - 1 in one job
  network=NAME          default, mlp, linear or linear_critics
  init=DIR              start from an earlier run's networks
  device=auto|cpu|cuda
  precision=NAME        auto, float32 or bfloat16
  workers=N             cores to use (default: those that no other job has claimed)
  env.discount=G        the training discount
  hydra.run.dir=DIR     where the results go (default: a new folder in runs/)

Add --cfg job --resolve to any command to see all of its keys."""

COLLECT_HELP = """\
usage: python -m deeprl.collect env=NAME steps=N out=FILE [behavior=NAME] [seed=S]

Writes a log with propensities, as .csv, .parquet or .npz.

Examples:
  python -m deeprl.collect env=Reacher steps=50000 out=reacher.csv
  python -m deeprl.collect env=Pendulum behavior=saved behavior.path=DIR behavior.std=0.2 out=log.parquet

Choices:
{choices}"""


def _help_if_asked(text: str, groups: tuple[str, ...]) -> None:
    if {"-h", "--help"} & {*sys.argv}:
        lines = (
            textwrap.fill(
                ", ".join(compose.choices(g)), 100, initial_indent=f"  {g:12}", subsequent_indent=" " * 14
            )
            for g in groups
        )
        print(text.format(choices="\n".join(lines)))
        raise SystemExit


def _config_folders(arguments: list[str]) -> list[Path]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    folder = parser.parse_known_args([a for a in arguments if a != "-c"])[0].config_dir
    return [folder] if folder else []


def train(main: Callable[[DictConfig], float]) -> None:
    _help_if_asked(TRAIN_HELP, compose.GROUPS)
    sys.argv[1:] = arguments = [
        compose.appendable(argument) for argument in compose.without_default_behavior(sys.argv[1:])
    ]
    given = {key: value for key, _, value in (argument.partition("=") for argument in arguments)}
    folders = _config_folders(arguments)
    with as_command(), compose.plain_errors(arguments + compose.search_path(folders)):
        if "resume" in given:
            directory = Path(given.pop("resume").strip("'\""))
            launch.resume(directory, {key: yaml.safe_load(value) for key, value in given.items()}, {})
        else:
            compose.offer_choices(arguments, folders)
            os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, and leaves the message to us
            sweep = {"-m", "--multirun"} & {*arguments}  # there, Hydra adds which job failed
            hydra.main(str(compose.CONF), "train", "1.3")(main if sweep else as_command()(main))()


def collect() -> None:
    _help_if_asked(COLLECT_HELP, ("env", "behavior"))
    with as_command():
        from deeprl.datasets.collecting import collect_log

        compose.offer_choices(sys.argv[1:], [])
        print(collect_log(compose.resolved(compose.compose("collect", sys.argv[1:]))))
