"""A log that has been read: its transitions in the replay's layout, and what is known about them."""

import hashlib
import json
import zlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy import ndarray

from deeprl.envs.encoding import Encoding
from deeprl.envs.spaces import Codec
from deeprl.nn.layout import Layout


@dataclass
class Dataset:
    """Rows in order of episode, with unscaled observations and rewards, and an interest of 1.

    `columns` holds the file's names for each role, and `notes` tell the user how it was read. A log is
    `scattered` if its rows could not be joined into episodes. `others` holds the cells of a candidate's
    columns and, on request, of the unused ones.
    """

    rows: ndarray
    codec: Codec
    encoding: Encoding
    has_propensities: bool
    time_limit: int | None
    columns: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    scattered: bool = False
    inferred_actions: bool = False
    others: dict[str, ndarray] = field(default_factory=dict)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.codec.observations, self.codec.action_columns)

    def column(self, name: str) -> ndarray:
        return self.rows[:, self.layout.slices[name].start]

    @cached_property
    def episode(self) -> ndarray:
        """Each row's episode, from 0."""
        return np.cumsum(self.column("first"), dtype=np.int64) - 1

    def held_out(self, share: float) -> ndarray:
        """Whether each row is kept from training: evenly spread episodes, never the first."""
        return np.floor((self.episode + 1) * share + 1e-9) > np.floor(self.episode * share + 1e-9)

    def split_where_changing(self, labels: ndarray) -> None:
        """End an episode wherever the next row has another label."""
        changes = np.flatnonzero(labels[1:] != labels[:-1])
        self.column("last")[changes] = self.column("first")[changes + 1] = 1
        self.__dict__.pop("episode", None)

    def digest(self) -> str:
        """Of everything that was read, whatever the file's format."""
        facts = json.dumps([self.codec.to_json(), self.has_propensities, self.time_limit])
        digest = hashlib.sha256(facts.encode())
        digest.update(self.rows.data)
        return digest.hexdigest()

    def fingerprint(self, count: int) -> int:
        """Of two columns of the first rows. Runs of format 1 know their log by nothing else."""
        return zlib.crc32(np.stack([self.column("obs")[:count], self.column("reward")[:count]]).tobytes())
