"""The training loop of every learner."""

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

from deeprl import settings
from deeprl.parallel import machine, workers
from deeprl.parallel.forking import obstacle
from deeprl.parallel.signals import Signals
from deeprl.runs import directory as run_directory
from deeprl.runs import grid, storage
from deeprl.runs.directory import Start
from deeprl.seeding import OwnRandomness
from deeprl.settings import Job
from deeprl.training import checkpoints, summary
from deeprl.training.callbacks import Callback, Point
from deeprl.training.learner import Plan
from deeprl.training.logbook import Logbook
from deeprl.training.stack import Report, Stack, split

FIRST_STRIDE = 100  # steps
STRIDE_SECONDS = 1.0  # how long the loop aims to leave the learners alone


def _stops(step: int, until: int, every: int, steps: int) -> list[tuple[int, bool]]:
    """The steps at which to pause on the way to `until`, and whether each is a logging point."""
    return [(s, True) for s in range(step - step % every + every, until, every)] + [
        (until, until % every == 0 or until == steps)
    ]


class Training:
    def __init__(self, job: Job, plan: Plan, directory: Path, resuming: bool, cleanup: ExitStack) -> None:
        self.job, self.plan, self.directory = job, plan, directory
        runs = grid.expand(job)
        run_directory.claim(directory, resuming, cleanup)
        state, metadata = checkpoints.latest(directory, job, plan)
        self.step, self.shards = metadata["step"], metadata.get("shards") or job.workers or machine.cores()
        apart = any(task.envs for task in plan.tasks)  # a row of simulators then serves one run
        shards = split(
            runs, len(runs) if apart else self.shards if plan.device == "cpu" else 1, job.unstacked
        )
        cores = cleanup.enter_context(machine.claimed_cores(len(runs) * plan.cores_per_run, job.workers))
        trials = plan.learner_trials if len(shards) > 1 else ()
        if cores > 1 and (reason := obstacle(plan.tasks, plan.users_code, trials)):
            cores = 1
            if job.log.progress:
                print(f"Training on one core, since {reason}.", file=sys.stderr)
        self.stack = Stack(plan, shards, cores, cleanup)
        if state:
            self.stack.restore(state, self.step)
        elif plan.initial is not None:
            self.stack.warm_start(plan.initial)
        self.logbook = Logbook(directory, runs, job.log.tensorboard_runs)
        self.logbook.check(metadata)
        run_directory.describe(directory, job, plan.device, plan.needed_bytes)
        for name, data in plan.files.items():
            storage.write_atomically(directory / name, data)
        (directory / storage.SUMMARY).unlink(missing_ok=True)
        self.logbook.open(self.step, metadata, storage.section(state, "last/"))
        self.timings: dict[str, float] = {}

    def log(self, reports: Sequence[Report]) -> None:
        for report in reports:
            self.logbook.add(report, self.timings)
        self.logbook.flush()

    def checkpoint(self) -> None:
        self.log(self.stack.flush())
        progress = {"step": self.step, "shards": self.shards}
        checkpoints.save(self.directory, self.job, self.plan, self.stack.checkpoint(), self.logbook, progress)

    def _score(self) -> str:
        values = self.logbook.last.get(self.plan.curve, np.zeros(0))
        values = values[np.isfinite(values)]
        return f"{self.plan.curve} {np.median(values):.4g}" if values.size else ""

    def _ask(self, callback: Callback, reports: list[Report]) -> bool:
        """Log the point that training has just reached, if it has, and return the callback's answer."""
        self.log(reports := reports + self.stack.flush())
        learning = [failure is None for failure in self.logbook.failures]
        try:
            return any(
                callback(Point(step, {name: np.where(learning, x, np.nan) for name, x in metrics.items()}))
                for step, metrics, *_ in reports
            )
        except Exception:
            self.checkpoint()
            raise

    def learn(self, signals: Signals, bar: tqdm, callback: Callback | None) -> None:
        job, every = self.job, self.job.log.every
        assert every is not None
        warmup = job.algo.warmup if isinstance(job.algo, settings.Neural) else 0
        stride, saved, reports, stopped = FIRST_STRIDE, time.monotonic(), list[Report](), False
        while self.step < job.steps and not all(self.logbook.failures) and not stopped:
            next_point = self.step - self.step % every + every if callback else job.steps
            phase_end = warmup if self.step < warmup else job.steps  # steps are far slower after it
            began, until = time.monotonic(), min(self.step + stride, next_point, phase_end, job.steps)
            pending = self.stack.advance(_stops(self.step, until, every, job.steps))
            self.log(reports)  # while the learners work
            reports, seconds = pending(), max(time.monotonic() - began, 1e-6)
            done, self.step = until - self.step, until
            self.timings = {"speed/steps_per_second": done * len(self.logbook.runs) / seconds}
            aim = min(STRIDE_SECONDS, job.log.checkpoint_seconds)
            stride = FIRST_STRIDE if until == warmup else max(10, int(done * min(8, aim / seconds)))
            if callback:
                stopped, reports = self._ask(callback, reports), []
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
        storage.write_atomically(self.directory / storage.SUMMARY, msgspec.json.encode(result))
        return result


def _plan(job: Job, directory: Path, start: Start, cleanup: ExitStack) -> Plan:
    """Imports only what this kind of learner needs. `init` has done its work once there is a checkpoint."""
    begun = start is not Start.NEW and any((directory / name).exists() for name in storage.CHECKPOINTS)
    init = None if begun else job.init
    if isinstance(job.algo, settings.Neural):
        from deeprl.nn.numerics import torch_defaults
        from deeprl.training.neural_plan import neural_plan

        cleanup.enter_context(torch_defaults())
        return neural_plan(job, directory, init, cleanup)
    from deeprl.training.streaming_plans import streaming_plan

    return streaming_plan(job, init)


def _load_figures() -> Any:
    from deeprl.report import figures

    return figures


def _draw(figures: Any, *arguments: Any) -> None:
    figures.draw_run(*arguments)


def train(job: Job, directory: Path, start: Start, callback: Callback | None = None) -> dict[str, Any]:
    """Train, or continue to, in `directory`. Returns what `summary.json` holds."""
    with ExitStack() as cleanup:
        cleanup.enter_context(np.errstate(all="warn", under="ignore"))
        cleanup.enter_context(OwnRandomness(job.seed))
        plan = _plan(job, directory, start, cleanup)
        cleanup.enter_context(threadpool_limits(1))
        # Loading Matplotlib overlaps with training.
        overlaps = machine.can_fork() and "deeprl.report.figures" not in sys.modules
        painter = workers.Worker(_load_figures, in_subprocess=overlaps)
        cleanup.callback(workers.close, [painter])
        resuming = start is Start.RESUME or (start is Start.EITHER and run_directory.holds(directory, job))
        signals, quiet = Signals(), not job.log.progress
        with signals.holding():
            training = Training(job, plan, directory, resuming, cleanup)
            refresh = 0.1 if sys.stderr.isatty() else 5
            with tqdm(
                total=job.steps,
                initial=training.step,
                unit="step",
                unit_scale=True,
                disable=quiet,
                mininterval=refresh,
            ) as bar:
                training.learn(signals, bar, callback)
        result = training.finish()
        drawn = painter.submit(_draw, directory, plan.curve, job.env.title)
        table = summary.table(job, plan, result, directory)
        drawn()
    if not quiet:
        print(table)
    return result
