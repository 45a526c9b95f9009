"""Starting and resuming jobs, from Hydra or from Python."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from deeprl import settings
from deeprl.config import checks, compose
from deeprl.envs.building import FROM_PYTHON, Functions
from deeprl.errors import UserError
from deeprl.runs import directory as run_directory
from deeprl.settings import Job

CHANGEABLE = ("steps", "device", "workers", "log.checkpoint_seconds", "log.progress")


def _train(job: Job, directory: Path, functions: Functions, resuming: bool) -> dict[str, Any]:
    if not resuming:
        run_directory.refuse_if_occupied(directory)
    if isinstance(job.algo, settings.Neural):
        from deeprl.training.neural_plans import neural_plan

        plan = neural_plan(job, job.algo, functions)
    else:
        from deeprl.training.streaming_plans import linear_plan, tabular_plan

        linear = isinstance(job.algo, settings.Linear)
        plan = linear_plan(job, job.algo) if linear else tabular_plan(job, job.algo, functions)  # type: ignore[arg-type]
    from deeprl.training.loop import train

    return train(job, plan, directory, resuming)


def new_job(config: DictConfig) -> Job:
    """Paths become absolute, so that the run resumes from any directory."""
    data = compose.resolved(config)
    data.pop("resume")
    for section in (data["env"], data["behavior"]):
        if isinstance(section.get("path"), str) and os.path.exists(
            path := os.path.expanduser(section["path"])
        ):
            section["path"] = os.path.abspath(path)
    return checks.to_job(data)


def resume(directory: Path, changes: Mapping[str, Any], functions: Functions) -> dict[str, Any]:
    for key in changes.keys() - set(CHANGEABLE):
        raise UserError(f"{key} cannot change when a run resumes; only {', '.join(CHANGEABLE)} can")
    data = OmegaConf.create(msgspec.json.decode(msgspec.json.encode(run_directory.read_job(directory))))
    for key, value in changes.items():
        OmegaConf.update(data, key, value)
    job = checks.convert(OmegaConf.to_container(data), Job)
    return _train(job, directory, functions, resuming=True)


def from_hydra(config: DictConfig) -> float:
    """A sweep's job that finds its own run in its directory was pre-empted, and resumes it."""
    run = HydraConfig.get()
    directory = Path(os.path.relpath(run.runtime.output_dir))
    directory = directory.resolve() if directory.parts[:1] == ("..",) else directory
    try:
        job = new_job(config)
        stamp = directory / "overrides.yaml"
        ours = (
            run.mode == RunMode.MULTIRUN and stamp.exists() and stamp.read_text() == OmegaConf.to_yaml(config)
        )
        if run.mode == RunMode.MULTIRUN and not ours:
            run_directory.refuse_if_occupied(directory)
            stamp.write_text(OmegaConf.to_yaml(config))
        summary = _train(job, directory, Functions(), resuming=run.mode == RunMode.MULTIRUN)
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


def from_python(overrides: Mapping[str, Any]) -> tuple[dict[str, Any], Path]:
    values, functions = {key: _plain(value) for key, value in overrides.items()}, Functions()
    if callable(values.get("env.interest")):
        functions.interest = values.pop("env.interest")
    if callable(values.get("env")):
        functions.factory = values.pop("env")
    if "resume" in values:
        directory = Path(values.pop("resume"))
        return resume(directory, values, functions), directory
    if functions.interest:
        values["env.interest"] = FROM_PYTHON
    if functions.factory:
        values |= {"env": "Gym", "env.id": FROM_PYTHON}
    groups = {group: values.pop(group) for group in compose.GROUPS if group in values}
    for group, choice in groups.items():
        if not isinstance(choice, str):
            raise UserError(
                f"{group} takes a name{', or a function that makes an environment' * (group == 'env')}"
            )
    given = values.pop("hydra.run.dir", None)
    config = compose.compose("train", [f"{group}={choice}" for group, choice in groups.items()], values)
    job = new_job(config)
    directory = Path(given or config.hydra.run.dir)
    import_module("deeprl.report.figures")  # once here, and not in a new worker on every call
    return _train(job, directory, functions, resuming=False), directory
