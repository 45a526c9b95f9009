"""All of a job's runs as one learner, split over the cores."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from deeprl.errors import Failure
from deeprl.parallel import workers
from deeprl.training import grid
from deeprl.training.learner import Metrics, Outcome, Plan


class Report(NamedTuple):
    step: int
    metrics: Metrics
    failures: list[Failure | None]


def joined(parts: Sequence[Mapping[str, ndarray]]) -> dict[str, ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Shard:
    """Some of the runs. With spare cores, a measurement is collected only when the next one starts."""

    def __init__(self, plan: Plan, algo: Any, runs: Sequence[grid.Run], spare: int) -> None:
        self.learner = learner = plan.make(grid.for_runs(algo, runs), [run.seed for run in runs], spare)
        self.state, self.restore = learner.state, learner.restore
        self.finish, self.close = learner.finish, learner.close
        self.lag = int(spare > 0)
        self.pending: list[tuple[int, Callable[[], Metrics], list[Failure | None]]] = []

    def advance(self, steps: Sequence[tuple[int, bool]]) -> list[Report]:
        """Train to each step in turn, measuring where its flag is set."""
        for step, measure in steps:
            self.learner.advance(step)
            if measure:
                self.pending.append((step, self.learner.measure(), list(self.learner.failures())))
        return self.flush(self.lag)

    def flush(self, keep: int = 0) -> list[Report]:
        due = [self.pending.pop(0) for _ in range(len(self.pending) - keep)]
        return [Report(step, metrics(), failures) for step, metrics, failures in due]


class Host:
    """The shards that one process trains, one after another."""

    def __init__(self, plan: Plan, algo: Any, shards: Sequence[Sequence[grid.Run]], spare: int) -> None:
        self.shards = [Shard(plan, algo, runs, spare) for runs in shards]

    def call(self, by_shard: Mapping[str, Sequence[tuple]], method: str) -> list[Any]:
        return [getattr(shard, method)(*given) for shard, given in zip(self.shards, by_shard["arguments"])]

    def close(self) -> None:
        for shard in reversed(self.shards):
            shard.close()


class Stack:
    """Rounding depends on how runs are stacked, so `shards` must not vary with the `cores` at hand."""

    def __init__(
        self, plan: Plan, algo: Any, runs: Sequence[grid.Run], shards: int, cores: int, cleanup: ExitStack
    ) -> None:
        self.slices = workers.shares(len(runs), shards if plan.device == "cpu" else 1)
        count = len(self.slices)
        spare = max(0, cores // count - 1)

        def host(part: slice) -> Host:
            return Host(plan, algo, [runs[s] for s in self.slices[part]], spare)

        self.pool = workers.WorkerPool(cleanup, host, count, cores, in_subprocess=min(cores, count) > 1)

    def _each(self, method: str, arguments: Sequence[tuple]) -> Callable[[], list[Any]]:
        results = self.pool.submit("call", {"arguments": arguments}, method)
        return lambda: [value for values in results() for value in values]

    def _everywhere(self, method: str, *arguments: Any) -> Callable[[], list[Any]]:
        return self._each(method, [arguments] * len(self.slices))

    def _reports(self, method: str, *arguments: Any) -> Callable[[], list[Report]]:
        results = self._everywhere(method, *arguments)
        return lambda: [
            Report(parts[0].step, joined([p.metrics for p in parts]), [f for p in parts for f in p.failures])
            for parts in zip(*results())
        ]

    def advance(self, steps: Sequence[tuple[int, bool]]) -> Callable[[], list[Report]]:
        return self._reports("advance", steps)

    def flush(self) -> list[Report]:
        return self._reports("flush")()

    def state(self) -> dict[str, ndarray]:
        return joined(self._everywhere("state")())

    def restore(self, state: Mapping[str, ndarray], step: int) -> None:
        shares = [{name: array[part] for name, array in state.items()} for part in self.slices]
        self._each("restore", [(share, step) for share in shares])()

    def finish(self) -> Outcome:
        parts = self._everywhere("finish")()
        return Outcome(
            joined([p.metrics for p in parts]), joined([p.details for p in parts]), parts[0].references
        )
