"""The transitions of runs that cannot be simulated again from their seeds: a folder for each run."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from deeprl.errors import UserError

ROW_TYPE = np.dtype("<f4")
CHUNK_BYTES = 2**26  # read at once


class ReplayFiles:
    """Each checkpoint adds a file of the new rows of `nn.layout.Layout`, named by its first row's number.

    Where files overlap, the later one holds. A checkpoint says how many rows count.
    """

    def __init__(self, directory: Path, numbers: Sequence[int]) -> None:
        self.folders = [directory / "replay" / f"run_{number}" for number in numbers]

    def _files(self, folder: Path) -> list[tuple[int, Path]]:
        return sorted((int(path.stem), path) for path in folder.glob("*.float32") if path.stem.isdigit())

    def write(self, start: int, rows: np.ndarray) -> None:
        """Put (runs, rows, width) on disk from row number `start`, in the place of all that lay beyond."""
        for folder, own in zip(self.folders, rows):
            path = folder / f"{start}.float32"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                for first, stale in self._files(folder):
                    if first > start:
                        stale.unlink()
                with path.open("wb") as file:
                    file.write(np.ascontiguousarray(own, ROW_TYPE).data)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise OSError(f"could not write {path}: {error.strerror}") from None

    def forget(self, before: int, width: int) -> None:
        """Delete the files that hold only earlier rows."""
        for folder in self.folders:
            for first, path in self._files(folder):
                if first + path.stat().st_size // (width * ROW_TYPE.itemsize) <= before:
                    path.unlink()

    def read(self, run: int, start: int, stop: int, width: int) -> Iterator[tuple[int, np.ndarray]]:
        """Pieces that cover a run's rows from `start` to `stop`, each with its first row's number."""
        folder, reached, row = self.folders[run], start, width * ROW_TYPE.itemsize
        for first, path in self._files(folder):
            end, size = min(first + path.stat().st_size // row, stop), CHUNK_BYTES // row + 1
            if first > reached:
                break
            for at in range(max(first, start), end, size):
                piece = np.fromfile(path, ROW_TYPE, min(size, end - at) * width, offset=(at - first) * row)
                yield at, piece.reshape(-1, width)
            if (reached := max(reached, end)) == stop:
                return
        raise UserError(
            f"a file in {folder} is missing or cut short, and holds what the run learned from: restore it, "
            f"or start a new run from the saved networks with init={folder.parent.parent}"
        )
