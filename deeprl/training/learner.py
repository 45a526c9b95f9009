"""How the training loop sees a learner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy import ndarray

from deeprl.errors import Failure, UserError
from deeprl.evaluation.outcome import Metrics, Outcome
from deeprl.runs.grid import Run
from deeprl.runs.storage import Arrays

if TYPE_CHECKING:
    from deeprl.envs.task import Task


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

    def policy(self) -> Arrays:
        """What `deeprl.load` needs, as new arrays with a leading run axis."""
        raise NotImplementedError

    def checkpoint(self) -> Arrays:
        """What `restore` needs, with a leading run axis. Any files of the learner's own are then on disk."""
        raise NotImplementedError

    def restore(self, state: Mapping[str, ndarray], step: int) -> None:
        raise NotImplementedError

    def warm_start(self, saved: Mapping[str, ndarray]) -> None:
        """Start every run from the one run in `Plan.initial`."""
        raise NotImplementedError

    def close(self) -> None:
        pass


def copy_into(arrays: Mapping[str, ndarray], saved: Mapping[str, ndarray]) -> None:
    """A streaming learner's warm start."""
    for name, array in arrays.items():
        if name not in saved or saved[name].shape[1:] != array.shape[1:]:
            raise UserError("init must name a run of the same kind of learner, on a problem of the same size")
        array[:] = saved[name]


@dataclass
class Plan:
    """A checked job, ready to run.

    Attributes:
        make: builds the learner for some of the runs, given the number of spare cores.
        columns: the metrics of the closing table. The first is the job's score.
        curve: the metric to draw.
        maximize: whether a higher score is better.
        policy: describes the saved policy.
        bytes_per_run, bytes_per_core, device_bytes_per_run: estimates of the host's memory, and a GPU's.
        needed_bytes: the whole job's estimate on the host, which `memory.require` fills in.
        cores_per_run: the most that it can use.
        controls: whether the curve scores a policy, whose best point is then kept.
        tasks: the environments that workers would step.
        users_code: whether workers would run other code of the user's.
        learner_trials: what a fork must get through, if learners are to run in workers.
        initial: the arrays of the run that `init` names.
        inputs: a digest of each thing that the runs learn from, by the key that names it.
        files: further files for the run directory, by name.
        metadata: added to `summary.json`.
        describe: gives more to show of one run, from its number, its summary and the run directory.
    """

    make: Callable[[Sequence[Run], int], Learner]
    columns: tuple[str, ...]
    curve: str
    maximize: bool
    policy: dict[str, Any]
    bytes_per_run: float
    bytes_per_core: float = 0.0
    device_bytes_per_run: float = 0.0
    needed_bytes: float = 0.0
    device: str = "cpu"
    cores_per_run: int = 1
    controls: bool = True
    users_code: bool = False
    tasks: Sequence["Task"] = ()
    learner_trials: Sequence[Callable[[], object]] = ()
    initial: Arrays | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    describe: Callable[[int, dict[str, Any], Path], str] | None = None

    @property
    def score(self) -> str:
        return self.columns[0]

    @property
    def chosen_by(self) -> str:
        """What ranks a grid's settings: never the episodes whose scores are reported."""
        return self.curve if self.score.startswith("final/") else self.score
