"""A run directory's config and its record of the machine, and who may write there."""

import json
import os
import platform
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from enum import Enum, auto
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import msgspec

from deeprl.config import conversion
from deeprl.config.conversion import Objects, Plain
from deeprl.errors import UserError
from deeprl.parallel import machine
from deeprl.settings import Job

CONFIG = "config.yaml"
_PACKAGES = ("deeprl", "torch", "gymnasium", "mujoco", "numba", "numpy", "scipy", "hydra-core")
_NOT_THE_JOB = ("format", "device", "workers", "log.checkpoint_seconds", "log.progress", "env.seed_bits")


class Start(Enum):
    NEW = auto()
    RESUME = auto()
    EITHER = auto()  # resume if the directory holds this same job


def read_config(directory: Path) -> Plain:
    """In today's format. Nothing that it names is imported."""
    from deeprl.runs import migration

    if not (directory / CONFIG).is_file():
        raise UserError(f"{directory} is not a run directory: it has no {CONFIG}")
    try:
        config = msgspec.yaml.decode((directory / CONFIG).read_bytes(), type=dict)
        conversion.convert({key: config.get(key) for key in ("algo", "env")}, dict[str, dict])
        return migration.config(config)
    except (msgspec.DecodeError, UserError) as error:
        raise UserError(f"{directory / CONFIG}: {error}") from None


def read_job(directory: Path, changes: Mapping[str, Any] | None = None, given: Objects | None = None) -> Job:
    """The stored job, if its code is trusted. `given` are Python objects to use in place of stored ones."""
    from deeprl.runs import objects

    config, given = read_config(directory), given or {}
    del config["format"]
    found = {**objects.load(directory, config, but=given), **given}
    return conversion.to_job(conversion.updated(config, changes or {}), found)


def holds(directory: Path, job: Job) -> bool:
    """Whether the directory's run is of this job, which then takes on the size of its seeds."""
    if not (directory / CONFIG).is_file():
        return False
    stored, wanted = (dict(conversion.leaves(c)) for c in (read_config(directory), conversion.to_plain(job)))
    known = stored if stored["env.seed_bits"] == 64 else stored | wanted  # format 1 had fewer settings
    if any(stored.get(key) != wanted.get(key) for key in known.keys() - _NOT_THE_JOB):
        return False
    job.env.seed_bits = stored["env.seed_bits"]
    return True


def refuse_if_occupied(directory: Path) -> None:
    """A first launch that was killed while writing its config has left nothing worth keeping."""
    if directory.is_dir() and any(path.name != f"{CONFIG}.partial" for path in directory.iterdir()):
        raise UserError(
            f"{directory} is not empty: choose another hydra.run.dir, or continue with resume={directory}"
        )


def claim(directory: Path, resuming: bool, cleanup: ExitStack) -> None:
    def remove_if_empty() -> None:
        with suppress(OSError):
            directory.rmdir()

    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    if not machine.try_lock(directory, cleanup):
        raise UserError(f"another process is training in {directory}")
    if is_new:
        cleanup.callback(remove_if_empty)
    if not resuming:
        refuse_if_occupied(directory)


def describe(directory: Path, job: Job, device: str, needed_bytes: float) -> None:
    import psutil

    from deeprl.runs import objects, storage, trusting

    config = {"format": storage.FORMAT} | conversion.to_plain(job)
    storage.write_atomically(directory / CONFIG, msgspec.yaml.encode(config))
    objects.save(directory, job, config)
    trusting.remember(directory, config)
    system = {
        "python": platform.python_version(),
        "packages": {name: found.version for name in _PACKAGES for found in distributions(name=name)},
        "platform": platform.platform(),
        "architecture": platform.machine(),
        "cores": os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "estimated_bytes": int(psutil.Process().memory_info().rss + needed_bytes),
        "device": device,
    }
    if device != "cpu":
        import torch

        system["gpu"] = torch.cuda.get_device_name()
    storage.write_atomically(directory / "system.json", json.dumps(system, indent=1).encode())
