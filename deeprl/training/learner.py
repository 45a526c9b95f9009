"""How the training loop sees a learner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy import ndarray

from deeprl.errors import Failure

Metrics = dict[str, ndarray]  # one value for each run; a non-finite one is left out of the logs


@dataclass
class Outcome:
    """Final metrics, further fields of each run's summary, and reference scores by label."""

    metrics: Metrics = field(default_factory=dict)
    details: dict[str, ndarray] = field(default_factory=dict)
    references: dict[str, dict[str, float]] = field(default_factory=dict)


class Learner:
    """A stack of runs. Its results must not depend on how `advance` is split, nor on restores."""

    def advance(self, step: int) -> None:
        """Train until `step` transitions have been used."""
        raise NotImplementedError

    def measure(self) -> Callable[[], Metrics]:
        """Start measuring the present state. Training may go on before the result is asked for."""
        raise NotImplementedError

    def failures(self) -> Sequence[Failure | None]:
        raise NotImplementedError

    def finish(self) -> Outcome:
        raise NotImplementedError

    def state(self) -> dict[str, ndarray]:
        """Arrays with a leading run axis. Those under `policy/` are the saved policy."""
        raise NotImplementedError

    def restore(self, state: Mapping[str, ndarray], step: int) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass


@dataclass
class Plan:
    """A checked job, ready to run.

    `make(algo, seeds, spare_cores)` builds the learner for some of the runs. `score` is the metric
    that ranks runs, `curve` the one to draw, and `policy` describes the saved policy.
    """

    make: Callable[[Any, list[int], int], Learner]
    score: str
    curve: str
    columns: tuple[str, ...]
    maximize: bool
    policy: dict[str, Any]
    bytes_per_run: float
    bytes_per_core: float = 0.0
    device: str = "cpu"
    cores_per_run: int = 1  # the most that it can use
    notes: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)  # added to summary.json
    files: dict[str, bytes] = field(default_factory=dict)  # added to the run directory
    describe: Callable[[dict[str, Any], Path], str] | None = None  # more to show of one run's summary
