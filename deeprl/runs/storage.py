"""Files that are replaced atomically: checkpoints, saved policies, summaries."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from deeprl.errors import UserError

FORMAT = 2
CHECKPOINT, PREVIOUS, POLICY = "checkpoint.safetensors", "previous.safetensors", "policy.safetensors"
CHECKPOINTS = (CHECKPOINT, PREVIOUS)  # the newer first
BEST_POLICY, SUMMARY = "best_policy.safetensors", "summary.json"
Arrays = dict[str, np.ndarray]


def write_atomically(path: Path, data: bytes, keep_as: Path | None = None) -> None:
    """`path` is either its old self or complete. `keep_as` is where the old one goes."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise OSError(f"could not write {path}: {error.strerror}") from None
    if keep_as is not None and path.exists():
        path.replace(keep_as)
    partial.replace(path)


def save(
    path: Path, arrays: Mapping[str, np.ndarray], metadata: dict[str, Any], keep_as: Path | None = None
) -> None:
    header = {"format": str(FORMAT), "facts": json.dumps(metadata)}
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    write_atomically(path, safetensors.numpy.save(contiguous, header), keep_as)


def load(path: Path, remedy: str = "") -> tuple[Arrays, dict[str, Any]]:
    """The arrays and the metadata, which includes the file's `format`."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("format") not in [str(k) for k in range(1, FORMAT + 1)]:
                raise UserError(f"{path} has format {header.get('format')}; this deeprl reads 1 to {FORMAT}")
            metadata = json.loads(header["facts"]) | {"format": int(header["format"])}
            return {name: file.get_tensor(name) for name in file.keys()}, metadata  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is truncated or damaged ({error}). {remedy}") from None


def latest_checkpoint(directory: Path) -> tuple[Arrays, dict[str, Any]] | None:
    """None only for a run that has not saved anything yet, and so has nothing to lose by starting again."""
    found = [directory / name for name in CHECKPOINTS if (directory / name).exists()]
    if found:
        return load(
            found[0], f"Delete it to resume from {PREVIOUS}." if found[1:] else "Restore it to resume."
        )
    if (directory / POLICY).exists() or (directory / SUMMARY).exists():
        raise UserError(
            f"{directory} has results but no {CHECKPOINT}, so resuming would overwrite them: restore that "
            f"file, or start a new run from the saved networks with init={directory}"
        )
    return None


def section(arrays: Mapping[str, np.ndarray], prefix: str) -> Arrays:
    """The arrays whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def prefixed(arrays: Mapping[str, np.ndarray], prefix: str) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def digest(*arrays: np.ndarray) -> str:
    found = hashlib.sha256()
    for array in arrays:
        found.update(np.ascontiguousarray(array).data)
    return found.hexdigest()
