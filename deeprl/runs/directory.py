"""Creating a run directory, with its resolved config and a record of the machine."""

import json
import os
import platform
from contextlib import ExitStack
from importlib.metadata import distributions
from pathlib import Path

import msgspec

from deeprl.errors import UserError
from deeprl.parallel import machine
from deeprl.settings import Job

CONFIG = "config.yaml"
_PACKAGES = ("deeprl", "torch", "gymnasium", "mujoco", "numba", "numpy", "scipy", "hydra-core")


def read_job(directory: Path) -> Job:
    if not (directory / CONFIG).is_file():
        raise UserError(f"{directory} is not a run directory: it has no {CONFIG}")
    try:
        return msgspec.yaml.decode((directory / CONFIG).read_bytes(), type=Job)
    except msgspec.DecodeError as error:
        raise UserError(f"{directory / CONFIG}: {error}") from None


def refuse_if_occupied(directory: Path) -> None:
    """A first launch that was killed while writing its config has left nothing worth keeping."""
    if directory.is_dir() and any(path.name != f"{CONFIG}.partial" for path in directory.iterdir()):
        raise UserError(
            f"{directory} is not empty: choose another hydra.run.dir, or continue with resume={directory}"
        )


def claim(directory: Path, resuming: bool, cleanup: ExitStack) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    if not machine.try_lock(directory, cleanup):
        raise UserError(f"another process is training in {directory}")
    if not resuming:
        refuse_if_occupied(directory)


def describe(directory: Path, job: Job, device: str, needed_bytes: float) -> None:
    import psutil

    from deeprl.runs import storage

    storage.write_atomically(directory / CONFIG, msgspec.yaml.encode(job))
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
