"""Files that are replaced atomically: checkpoints, saved policies, summaries."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from deeprl.errors import UserError

FORMAT = 1
CHECKPOINT, PREVIOUS, POLICY = "checkpoint.safetensors", "previous.safetensors", "policy.safetensors"


def write_atomically(path: Path, data: bytes, keep_as: Path | None = None) -> None:
    """`path` is either its old self or complete. `keep_as` is where the old one goes."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        partial.unlink(missing_ok=True)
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


def load(path: Path, remedy: str = "") -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != str(FORMAT):
                raise UserError(
                    f"{path} has format {metadata.get('format')}; this deeprl reads format {FORMAT}"
                )
            return {name: file.get_tensor(name) for name in file.keys()}, json.loads(metadata["facts"])  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is truncated or damaged ({error}). {remedy}") from None


def latest_checkpoint(directory: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]] | None:
    for name, fallback in ((CHECKPOINT, PREVIOUS), (PREVIOUS, None)):
        if (directory / name).exists():
            source = fallback if fallback and (directory / fallback).exists() else "the start"
            return load(directory / name, f"Delete it to resume from {source}.")
    return None
