"""The transitions of runs that cannot be simulated again from their seeds: one growing file for each run."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from deeprl.errors import UserError

ROW_TYPE = np.dtype("<f4")


class ReplayFiles:
    """Rows of `nn.layout.Layout`, end to end. A checkpoint says how many of them count."""

    def __init__(self, directory: Path, numbers: Sequence[int]) -> None:
        self.paths = [directory / "replay" / f"run_{number}.float32" for number in numbers]

    def write(self, start: int, rows: np.ndarray) -> None:
        """Put (runs, rows, width) on disk, from row number `start` on."""
        for path, own in zip(self.paths, rows):
            try:
                path.parent.mkdir(exist_ok=True)
                with path.open("r+b" if start else "wb") as file:
                    file.seek(start * own[0].nbytes)
                    file.write(np.ascontiguousarray(own, ROW_TYPE).data)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise OSError(f"could not write {path}: {error.strerror}") from None

    def read(self, run: int, count: int, width: int) -> np.ndarray:
        path = self.paths[run]
        if not path.is_file() or path.stat().st_size < count * width * ROW_TYPE.itemsize:
            raise UserError(
                f"{path} is missing or cut short, and holds what the run learned from: restore it, or start "
                f"a new run from the saved networks with init={path.parent.parent}"
            )
        return np.fromfile(path, ROW_TYPE, count * width).reshape(count, width)
