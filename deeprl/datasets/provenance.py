"""Which rows a run was trained on: a record of hashes, and finding those rows again in another file."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy import ndarray

from deeprl.datasets.dataset import Dataset
from deeprl.datasets.hashing import row_hashes, scrambled
from deeprl.errors import UserError
from deeprl.tables import read_arrays

FILE, FILES = "trained_on.npz", "trained_on*.npz"  # a warm start keeps those of the runs before it
MAX_BYTES = 10_000_000_000
CELLS_PER_DEVIATION = 32
CHANCE = 0.005  # a stretch of rows is evidence of a copy if no more than this share of them recur
LONGEST_STRETCH = 512
NEW, HELD_OUT, TRAINED = -1, 0, 1


def _hashes(log: Dataset, grid: ndarray) -> tuple[ndarray, ndarray]:
    """Exact ones, and coarse ones that mostly survive rounding and ignore the reward."""
    fields = log.layout.fields(log.rows)
    exact = row_hashes(fields["obs"], fields["action"], fields["reward"])
    return exact.astype(np.uint32), row_hashes(fields["obs"], fields["action"], grid=grid).astype(np.uint32)


def _stretches(hashes: ndarray, length: int) -> ndarray:
    """A hash of each `length` consecutive rows, where that is a power of two."""
    keys = hashes.astype(np.uint64)
    for half in 2 ** np.arange(length.bit_length() - 1):
        keys = scrambled(keys[:-half]) + keys[half:]
    return keys


def _telling_length(hashes: ndarray) -> tuple[int, float]:
    """The shortest stretch that does not recur by chance, or 0; and the share of such stretches that recur.

    Chance becomes far rarer as the length doubles. What hardly does was written to the log twice.
    """
    length, before = 1, 1.0
    while length <= min(LONGEST_STRETCH, len(hashes)):
        keys = pl.Series(_stretches(hashes, length))
        if (share := 1 - keys.n_unique() / len(keys)) <= CHANCE:
            return length, share
        if 0.7 * before < share and before < 0.1:
            return length // 2, before
        length, before = 2 * length, share
    return 0, 1.0


def _episodes(hashes: ndarray, first: ndarray) -> pl.DataFrame:
    """Each episode's hash, how many equal ones come before it, and how many there are."""
    starts = np.flatnonzero(first)
    step = np.arange(len(first)) - np.repeat(starts, np.diff(starts, append=len(first)))
    keys = np.add.reduceat(
        scrambled(hashes.astype(np.uint64) + (step.astype(np.uint64) << np.uint64(32))), starts
    )
    return pl.DataFrame({"key": keys}).with_columns(
        rank=pl.int_range(pl.len()).over("key"), equal=pl.len().over("key")
    )


@dataclass
class Record:
    """Of every row of the training log, held out or not. `grid` is the coarse hashes' cell size."""

    exact: ndarray
    coarse: ndarray
    first: ndarray
    trained: ndarray
    grid: ndarray

    @classmethod
    def of(cls, log: Dataset, trained: ndarray) -> "Record":
        sample = log.layout.fields(log.rows[:: 1 + len(log.rows) // 10_000])
        spread = np.hstack([sample["obs"], sample["action"]]).std(0, dtype=float)
        grid = (np.where(spread > 1e-6, spread, 1) / CELLS_PER_DEVIATION).astype(np.float32)
        return cls(*_hashes(log, grid), log.column("first") > 0, trained, grid)

    def to_bytes(self) -> bytes:
        np.savez(buffer := io.BytesIO(), **vars(self))
        return buffer.getvalue()

    @classmethod
    def read(cls, path: Path) -> "Record":
        if (arrays := read_arrays(path, MAX_BYTES)).keys() != cls.__annotations__.keys():
            raise UserError(f"{path} is not a run's record of its log: resuming the run writes it again")
        return cls(**arrays)

    def _by_stretches(self, own: ndarray, hashes: ndarray, episode: ndarray, sought: ndarray) -> ndarray:
        """The `sought` rows' origins, from the shortest stretches of rows that do not recur by chance."""
        origin, (length, chance) = np.full(len(hashes), NEW, np.int8), _telling_length(own)
        if not 0 < length <= len(hashes):
            return origin
        known = pl.DataFrame({"key": _stretches(own, length)}).with_row_index("source")
        if chance > CHANCE:  # the log repeats itself, and one trained copy is enough
            sources = known.sort(pl.Series(self.trained[: len(known)])).unique("key", keep="last")
        else:
            sources = known.unique("key", keep="none")
        wanted = pl.DataFrame({"key": _stretches(hashes, length)}).with_row_index("row")
        wanted = wanted.filter(sought[: len(wanted)])
        row, source = wanted.join(sources, on="key").select("row", "source").to_numpy().T
        if len(row) <= 8 * (chance + (length > 1) / len(known)) * len(wanted):  # four times what chance gives
            return origin
        for offset in range(length):
            origin[row + offset] = self.trained[source + offset]
        # A few matches in an episode are chance. In one with many, the other rows were merely rounded.
        copied = np.bincount(episode, origin != NEW) > 0.15 * np.bincount(episode)
        rows = pl.DataFrame({"origin": origin, "episode": episode})
        filled = rows.select(
            pl.col("origin").replace(NEW, None).forward_fill().backward_fill().over("episode")
        )
        return np.where(copied[episode], filled["origin"].fill_null(NEW).to_numpy(), NEW)

    def _by_episodes(self, hashes: ndarray, first: ndarray) -> tuple[ndarray, bool]:
        """Each episode's origin if the file is a copy, and whether more of them match than chance explains.

        Equal episodes are interchangeable, so the k-th of a kind in the file is the k-th in the record.
        """
        own = _episodes(self.exact, self.first).with_columns(origin=self.trained[self.first].astype(np.int8))
        found = _episodes(hashes, first).join(own, on=["key", "rank"], how="left", maintain_order="left")
        # Good and Turing: a new episode equals one of the record's single ones as often as it has pairs.
        chance = np.mean(own["equal"].to_numpy() == 2) * len(found)
        singles = (found["equal_right"] == 1).sum()
        matched = len(found) - found["origin"].null_count()
        copied = singles > chance + 4 * chance**0.5 or matched >= 0.99 * min(len(found), len(own))
        return found["origin"].fill_null(NEW).to_numpy(), copied

    def trained_rows(self, log: Dataset) -> ndarray:
        """Whether each row of `log` was trained on."""
        exact, coarse = _hashes(log, self.grid)
        by_episode, copied = self._by_episodes(exact, log.column("first") > 0)
        origin = by_episode[log.episode] if copied else np.full(len(exact), NEW)
        for own, hashes in ((self.exact, exact), (self.coarse, coarse)):
            if (sought := origin == NEW).any():
                origin = np.where(sought, self._by_stretches(own, hashes, log.episode, sought), origin)
        return origin == TRAINED
