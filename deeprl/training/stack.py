"""All of a job's runs as one learner, split over the cores."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from deeprl.errors import Failure
from deeprl.evaluation.outcome import Metrics, Outcome
from deeprl.parallel import workers
from deeprl.parallel.workers import joined
from deeprl.runs.grid import Run
from deeprl.runs.storage import Arrays, prefixed, section
from deeprl.training.learner import Plan


class Report(NamedTuple):
    step: int
    metrics: Metrics
    failures: list[Failure | None]
    clock: float = 0.0  # `time.monotonic` when training reached the step, if this is a point of the curve


class Shard:
    """Some of the runs. With spare cores, a measurement is collected only when the next one starts."""

    def __init__(self, plan: Plan, runs: Sequence[Run], spare: int) -> None:
        self.plan, self.learner, self.lag = plan, plan.make(runs, spare), int(spare > 0)
        self.pending: list[tuple[int, Callable[[], Metrics], list[Failure | None], Arrays, float]] = []
        # Each run's policy at the best point of its curve, with that point.
        self.best: Arrays = {"best/score": np.full(len(runs), -np.inf), "best/step": np.zeros(len(runs), int)}

    def advance(self, steps: Sequence[tuple[int, bool]]) -> list[Report]:
        """Train to each step in turn, measuring where its flag is set."""
        learner, reports = self.learner, []
        for step, measure in steps:
            learner.advance(step)
            if measure:
                clock = time.monotonic()
                measured, policy = learner.measure(), learner.policy() if self.plan.controls else {}
                self.pending.append((step, measured, list(learner.failures()), policy, clock))
                reports += self.flush(self.lag)
        return reports

    def flush(self, keep: int = 0) -> list[Report]:
        reports = []
        while len(self.pending) > keep:
            step, measured, failures, policy, clock = self.pending.pop(0)
            reports.append(Report(step, measured(), failures, clock))
            if policy:
                self._keep_best(reports[-1], policy)
        return reports

    def _keep_best(self, report: Report, policy: Arrays) -> None:
        score = report.metrics[self.plan.curve] * (1.0 if self.plan.maximize else -1.0)
        better = (score >= self.best["best/score"]) & [failure is None for failure in report.failures]
        point = {"best/score": score, "best/step": np.full(len(score), report.step)}
        for name, array in (prefixed(policy, "best/policy/") | point).items():
            self.best[name] = np.where(better, array.T, self.best.get(name, array).T).T

    def checkpoint(self) -> Arrays:
        return self.learner.checkpoint() | self.best | prefixed(self.learner.policy(), "policy/")

    def restore(self, state: Mapping[str, ndarray], step: int) -> None:
        self.learner.restore(state, step)
        self.best |= prefixed(
            {name: array.copy() for name, array in section(state, "best/").items()}, "best/"
        )

    def warm_start(self, saved: Arrays) -> None:
        self.learner.warm_start(saved)

    def finish(self) -> Outcome:
        return self.learner.finish()


class Host:
    """The shards that one process trains, one after another."""

    def __init__(self, plan: Plan, shards: Sequence[Sequence[Run]], spare: int) -> None:
        self.shards: list[Shard] = []
        with ExitStack() as cleanup:
            for runs in shards:
                self.shards.append(Shard(plan, runs, spare))
                cleanup.callback(self.shards[-1].learner.close)
            self.close = cleanup.pop_all().close

    def call(self, by_shard: Mapping[str, Sequence[tuple]], method: Callable[..., Any]) -> list[Any]:
        return [method(shard, *given) for shard, given in zip(self.shards, by_shard["arguments"])]


def split(runs: Sequence[Run], shards: int, unstacked: Sequence[str]) -> list[list[Run]]:
    """Rounding depends on how runs are stacked, so `shards` must not vary with the cores at hand."""
    return [
        list(group)
        for share in workers.shares(len(runs), shards)
        for _, group in groupby(runs[share], lambda run: [run.params[key] for key in unstacked])
    ]


class Stack:
    def __init__(self, plan: Plan, shards: Sequence[Sequence[Run]], cores: int, cleanup: ExitStack) -> None:
        self.slices = [slice(runs[0].number, runs[-1].number + 1) for runs in shards]
        size = min(cores, len(shards)) if plan.device == "cpu" else 1
        spare = max(0, cores // len(shards) - 1)
        self.pool = workers.WorkerPool(
            cleanup, lambda part: Host(plan, shards[part], spare), len(shards), size, in_subprocess=size > 1
        )

    def _each(self, method: Callable[..., Any], arguments: Sequence[tuple]) -> Callable[[], list[Any]]:
        results = self.pool.submit(Host.call, {"arguments": arguments}, method)
        return lambda: [value for values in results() for value in values]

    def _everywhere(self, method: Callable[..., Any], *arguments: Any) -> Callable[[], list[Any]]:
        return self._each(method, [arguments] * len(self.slices))

    def _reports(self, method: Callable[..., Any], *arguments: Any) -> Callable[[], list[Report]]:
        results = self._everywhere(method, *arguments)
        return lambda: [
            Report(
                parts[0].step,
                joined([p.metrics for p in parts]),
                [f for p in parts for f in p.failures],
                max(p.clock for p in parts),
            )
            for parts in zip(*results())
        ]

    def advance(self, steps: Sequence[tuple[int, bool]]) -> Callable[[], list[Report]]:
        return self._reports(Shard.advance, steps)

    def flush(self) -> list[Report]:
        return self._reports(Shard.flush)()

    def checkpoint(self) -> Arrays:
        return joined(self._everywhere(Shard.checkpoint)())

    def restore(self, state: Mapping[str, ndarray], step: int) -> None:
        shares = [{name: array[part] for name, array in state.items()} for part in self.slices]
        self._each(Shard.restore, [(share, step) for share in shares])()

    def warm_start(self, saved: Arrays) -> None:
        self._everywhere(Shard.warm_start, saved)()

    def finish(self) -> Outcome:
        parts = self._everywhere(Shard.finish)()
        return Outcome(
            joined([p.metrics for p in parts]), joined([p.details for p in parts]), parts[0].references
        )
