"""The training loop of every learner."""

import math
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from deeprl.errors import UserError
from deeprl.memory import require_memory
from deeprl.parallel import machine, workers
from deeprl.parallel.signals import Signals
from deeprl.runs import directory as run_directory
from deeprl.runs import storage
from deeprl.settings import Job
from deeprl.training import grid, summary
from deeprl.training.learner import Plan
from deeprl.training.logbook import Logbook
from deeprl.training.stack import Report, Stack

PROCESS_BYTES = 2e8  # the libraries that a worker loads
STRIDE_SECONDS = 1.0  # how long the loop aims to leave the learners alone


def _stops(step: int, until: int, every: int, steps: int) -> list[tuple[int, bool]]:
    """The steps at which to pause on the way to `until`, and whether each is a logging point."""
    return [(s, True) for s in range(step - step % every + every, until, every)] + [
        (until, until % every == 0 or until == steps)
    ]


def _size(job: Job, plan: Plan) -> tuple[int, float]:
    """The number of runs, a grid's included, and the bytes that they will need."""
    runs = job.runs * math.prod(len(values) for _, values in grid.axes(job.algo))
    cores = min(runs * plan.cores_per_run, job.workers or machine.cores())
    return runs, runs * plan.bytes_per_run + min(runs, cores) * plan.bytes_per_core + cores * PROCESS_BYTES


class Training:
    def __init__(self, job: Job, plan: Plan, directory: Path, resuming: bool, cleanup: ExitStack) -> None:
        self.job, self.plan, self.directory, self.step = job, plan, directory, 0
        runs = grid.expand(job)
        run_directory.claim(directory, resuming, cleanup)
        state, metadata = storage.latest_checkpoint(directory) or ({}, {"step": 0})
        self.step = metadata["step"]
        if self.step > job.steps:
            raise UserError(f"steps={job.steps} is fewer than the {self.step} that this run has done")
        if metadata.get("inputs", plan.metadata.get("inputs")) != plan.metadata.get("inputs"):
            raise UserError(f"the input file has changed since {directory} was trained on it")
        run_directory.describe(directory, job, plan.device, _size(job, plan)[1])
        for name, content in plan.files.items():
            storage.write_atomically(directory / name, content)
        wanted = len(runs) * plan.cores_per_run
        cores = cleanup.enter_context(machine.claimed_cores(wanted, job.workers))
        self.shards = metadata.get("shards") or job.workers or machine.cores()
        self.stack = Stack(plan, job.algo, runs, self.shards, cores, cleanup)
        last = {
            name.removeprefix("last/"): state.pop(name) for name in list(state) if name.startswith("last/")
        }
        if state:
            self.stack.restore(state, self.step)
        self.logbook = Logbook(directory, runs, job.log.tensorboard_runs)
        (directory / "summary.json").unlink(missing_ok=True)
        self.logbook.open(self.step, metadata, last)
        self.timings: dict[str, float] = {}

    def log(self, reports: Sequence[Report]) -> None:
        for report in reports:
            self.logbook.add(report, self.timings)
        self.logbook.flush()

    def checkpoint(self) -> None:
        self.log(self.stack.flush())
        state, metadata = self.stack.state(), self.logbook.mark()
        last = {f"last/{name}": values for name, values in self.logbook.last.items()}
        metadata |= {"step": self.step, "shards": self.shards, "inputs": self.plan.metadata.get("inputs")}
        storage.save(
            self.directory / storage.CHECKPOINT, state | last, metadata, self.directory / storage.PREVIOUS
        )
        policy = {name.removeprefix("policy/"): a for name, a in state.items() if name.startswith("policy/")}
        storage.save(
            self.directory / storage.POLICY, policy, self.plan.policy | {"failures": metadata["failures"]}
        )

    def _score(self) -> str:
        values = self.logbook.last.get(self.plan.curve, np.zeros(0))
        values = values[np.isfinite(values)]
        return f"{self.plan.curve} {np.median(values):.4g}" if values.size else ""

    def learn(self, signals: Signals, bar: tqdm) -> None:
        job, every = self.job, self.job.log.every
        assert every is not None
        stride, saved, reports = 100, time.monotonic(), list[Report]()
        while self.step < job.steps and not all(self.logbook.failures):
            began, until = time.monotonic(), min(self.step + stride, job.steps)
            pending = self.stack.advance(_stops(self.step, until, every, job.steps))
            self.log(reports)  # while the learners work
            reports, seconds = pending(), max(time.monotonic() - began, 1e-6)
            done, self.step = until - self.step, until
            self.timings = {"speed/steps_per_second": done * len(self.logbook.runs) / seconds}
            aim = min(STRIDE_SECONDS, job.log.checkpoint_seconds)
            stride = max(10, int(done * min(8, aim / seconds)))
            bar.set_postfix_str(self._score(), refresh=False)
            bar.update(done)
            stopping = bool(signals.held)
            if self.step < job.steps and (stopping or time.monotonic() - saved > job.log.checkpoint_seconds):
                self.log(reports)
                self.checkpoint()
                saved, reports = time.monotonic(), []
                if stopping:
                    bar.write(f"Saved step {self.step:,}. Continue with resume={self.directory}", sys.stderr)
                    signals.deliver()
        self.log(reports)
        self.checkpoint()
        signals.deliver()

    def finish(self) -> dict[str, Any]:
        outcome = self.stack.finish()
        self.log([Report(self.step, outcome.metrics, [])])
        result = summary.summarize(self.job, self.plan, self.logbook, outcome, self.step)
        storage.write_atomically(self.directory / "summary.json", msgspec.json.encode(result))
        return result


def _painter() -> Any:
    from deeprl.report.figures import Painter

    return Painter()


def train(job: Job, plan: Plan, directory: Path, resuming: bool = False) -> dict[str, Any]:
    """Train, or continue to, in `directory`. Returns what `summary.json` holds."""
    runs, needed = _size(job, plan)
    require_memory(needed, f"runs={runs:,} with steps={job.steps:,}", plan.device)
    with ExitStack() as cleanup:
        cleanup.enter_context(threadpool_limits(1))
        painter = workers.start(cleanup, _painter, in_subprocess=machine.can_fork())
        signals = Signals()
        with signals.holding():
            training = Training(job, plan, directory, resuming, cleanup)
            quiet = not job.log.progress
            refresh = 0.1 if sys.stderr.isatty() else 5
            with tqdm(
                total=job.steps,
                initial=training.step,
                unit="step",
                unit_scale=True,
                disable=quiet,
                mininterval=refresh,
            ) as bar:
                training.learn(signals, bar)
        result = training.finish()
        drawn = painter.submit("draw_run", directory, plan.curve, job.env.id or job.env.name)
        table = summary.table(job, plan, result, directory)
        drawn()
    if not quiet:
        print(table)
    return result
