"""Starting and resuming jobs, from Hydra or from Python."""

import math
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from deeprl.config import checks, compose, conversion
from deeprl.config.conversion import Objects
from deeprl.errors import UserError
from deeprl.naming import FUNCTION
from deeprl.runs import directory as run_directory
from deeprl.runs.directory import Start
from deeprl.settings import Job

if TYPE_CHECKING:
    from deeprl.training.callbacks import Callback

PATHS = {"env.path": "env.options.path", "behavior.path": "behavior.path"}  # and where a run stores each
GROUP_OBJECTS = {"algo": "algo.agent", "env": "env.id"}  # where a class or a factory goes
FILES = (*PATHS, "init", "env.start", "env.features")
ACTOR_FORM = ("hidden", "activation", "layer_norm", "columns", "squashed", "learn_std", "std")
ENVIRONMENTS = ("env", "env.id", "env.eval_id")
CHANGEABLE = ("steps", "device", "workers", "log.checkpoint_seconds", "log.progress", *PATHS)


def _train(job: Job, directory: Path, start: Start, callback: "Callback | None" = None) -> dict[str, Any]:
    if start is Start.NEW:
        run_directory.refuse_if_occupied(directory)
    from deeprl.training.loop import train

    return train(job, directory, start, callback)


def _absolute(path: Any) -> Any:
    """So that the run resumes from any directory."""
    exists = isinstance(path, str) and os.path.exists(os.path.expanduser(path))
    return os.path.abspath(os.path.expanduser(path)) if exists else path


def _inherited(data: Mapping[str, Any], given: Collection[str]) -> dict[str, Any]:
    """A warm start's actor takes the earlier one's form, since its weights mean nothing in another."""
    if not (data["init"] and "actor" in data["algo"] and data["algo"]["family"] == "neural"):
        return {}
    earlier = {"squashed": False} | (
        run_directory.read_config(Path(_absolute(data["init"])))["algo"].get("actor") or {}
    )
    changes = {f"algo.actor.{name}": earlier[name] for name in ACTOR_FORM if "hidden" in earlier}
    if changes and not (earlier["squashed"] or earlier["learn_std"]):  # it cannot explore by itself
        changes["behavior.std"] = data["behavior"]["std"] or 0.3
    return {key: value for key, value in changes.items() if key not in given}


def new_job(config: DictConfig, given: Collection[str] = (), objects: Objects | None = None) -> Job:
    """`given` are keys that were set from Python, and `objects` the classes and functions among them."""
    hydra = config.hydra if "hydra" in config else HydraConfig.get()
    data = compose.resolved(config)
    data.pop("resume")
    paths = {key: _absolute(value) for key, value in conversion.leaves(data) if key in FILES}
    if not Path(str(data["env"].get("features"))).suffix:  # an array's name, or a choice of a named problem
        paths.pop("env.features", None)
    keys = {override.partition("=")[0].lstrip("+") for override in hydra.overrides.task}
    keys |= {*given}
    job = conversion.to_job(conversion.updated(data, paths | _inherited(data, keys)), objects or {})
    return checks.complete(job, keys, hydra.runtime.choices["recipe"])


def resume(
    directory: Path, changes: Mapping[str, Any], objects: Objects, callback: "Callback | None" = None
) -> dict[str, Any]:
    stored = dict(conversion.leaves(run_directory.read_config(directory)))
    for key in changes.keys() - set(CHANGEABLE):
        raise UserError(f"{key} cannot change when a run resumes; only {', '.join(CHANGEABLE)} can")
    for key in (*objects, *changes.keys() & PATHS.keys()):
        if stored.get(PATHS.get(key, key)) is None:
            raise UserError(f"the run in {directory} was trained without {key}")
    changes = {
        PATHS.get(key, key): _absolute(value) if key in PATHS else value for key, value in changes.items()
    }
    return _train(run_directory.read_job(directory, changes, objects), directory, Start.RESUME, callback)


def from_hydra(config: DictConfig) -> float:
    """A sweep's job that finds its own run in its directory was pre-empted, and resumes it."""
    run = HydraConfig.get()
    directory = Path(run.runtime.output_dir)
    directory = directory.relative_to(Path.cwd()) if directory.is_relative_to(Path.cwd()) else directory
    start = Start.EITHER if run.mode == RunMode.MULTIRUN else Start.NEW
    try:
        summary = _train(new_job(config), directory, start)
    finally:
        with suppress(OSError):  # Hydra made it; only an empty one goes
            if directory != Path():
                directory.rmdir()
    return math.nan if summary["best"] is None else summary["best"]["value"]


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _factory(value: Any) -> Any:
    """An environment stands for a function that gives that same one every time."""
    if not hasattr(value, "unwrapped") or callable(value):
        return value

    def same() -> Any:
        return value

    same.__name__ = type(value.unwrapped).__name__
    return same


def _choices(groups: dict[str, Any], objects: Objects, folders: list[Path]) -> list[str]:
    """Hydra's overrides for the config groups. A class or a factory stands for `algo` or `env`."""
    if callable(groups.get("algo")):
        compose.offer_agent("from_python", conversion.agent_class(objects["algo.agent"]))
    stand_ins = {"algo": "from_python", "env": "Gym"}
    groups = {group: stand_ins.get(group) if callable(x) else x for group, x in groups.items()}
    for group, choice in groups.items():
        if not isinstance(choice, str):
            more = {"env": ", an environment, or a function that makes one", "algo": ", or an agent's class"}
            raise UserError(f"{group} takes a name{more.get(group, '')}")
    chosen = [f"{group}={choice}" for group, choice in groups.items()]
    chosen = compose.without_default_behavior(chosen)
    compose.offer_choices(chosen, folders)
    return chosen + compose.search_path(folders)


def from_python(
    overrides: Mapping[str, Any], folders: list[Path], callback: "Callback | None"
) -> tuple[dict[str, Any], Path]:
    """`folders` are the user's config directories."""
    values = {key: _factory(x) if key in ENVIRONMENTS else _plain(x) for key, x in overrides.items()}
    groups = {group: values.pop(group) for group in compose.GROUPS if group in values}
    values |= {key: groups[group] for group, key in GROUP_OBJECTS.items() if callable(groups.get(group))}
    objects = {key: x for key, x in values.items() if callable(x) and re.fullmatch(conversion.CODE_KEYS, key)}
    if "resume" in values:
        directory = Path(values.pop("resume"))
        changes = {key: x for key, x in (values | groups).items() if not callable(x)}
        return resume(directory, changes, objects, callback), directory
    where, values = values.pop("hydra.run.dir", None), values | dict.fromkeys(objects, FUNCTION)
    config = compose.compose("train", _choices(groups, objects, folders), values)
    job, directory = new_job(config, values, objects), Path(where or config.hydra.run.dir)
    import_module("deeprl.report.figures")  # once here, and not in a new worker on every call
    return _train(job, directory, Start.NEW, callback), directory
