"""`metrics.csv`, `times.csv` and TensorBoard's event files, which resuming cuts back to the checkpoint."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from deeprl.errors import Failure, UserError
from deeprl.evaluation.outcome import Metrics
from deeprl.report.curves import TIMES
from deeprl.runs import grid
from deeprl.training.stack import Report

CSV = "metrics.csv"


class Logbook:
    """Also remembers each run's last value of each metric, and its failure."""

    def __init__(self, directory: Path, runs: Sequence[grid.Run], own_curves: int) -> None:
        self.directory, self.runs = directory, runs
        self.last: Metrics = {}
        self.failures: list[Failure | None] = [None] * len(runs)
        self._prefixes = np.array([f"{k},{run.seed}," for k, run in enumerate(runs)], object)
        self._curves: dict[Path, list[int]] = defaultdict(list)
        for k, run in enumerate(runs):
            folder = Path("tensorboard", grid.label(run.params))
            if k < own_curves:
                self._curves[folder / f"seed_{run.seed:02}"].append(k)
            if runs[0].seed != runs[-1].seed or k >= own_curves:
                self._curves[folder / "mean"].append(k)
        self._buffers: dict[Path, BytesIO] = defaultdict(BytesIO)
        self._events, self._began = "", 0.0

    def _files(self) -> list[Path]:
        patterns = (CSV, TIMES, "tensorboard/**/events.out.tfevents.*")
        return [path for pattern in patterns for path in self.directory.glob(pattern)]

    def check(self, saved: Mapping[str, Any]) -> None:
        """Refuse to continue from `saved` if rows from before it are gone."""
        path, size = self.directory / CSV, saved.get("sizes", {}).get(CSV)
        if size and (not path.exists() or path.stat().st_size < size):
            raise UserError(f"{path} is shorter than at the checkpoint: restore it to resume")

    def open(self, step: int, saved: Mapping[str, Any], last: Metrics) -> None:
        """Continue from `saved`, what `mark` returned at `step`, dropping all that was written since."""
        sizes = saved.get("sizes", {})
        for path in self._files():
            if size := sizes.get(path.relative_to(self.directory).as_posix()):
                os.truncate(path, min(size, path.stat().st_size))
            else:
                path.unlink()
        if not sizes:
            self._buffers[Path(CSV)].write(b"run,seed,step,metric,value\n")
        if TIMES not in sizes:
            self._buffers[Path(TIMES)].write(f"step,seconds\n{step},0\n".encode())
        self._began = time.monotonic() - saved.get("seconds", 0)
        self.last = {name: values.copy() for name, values in last.items()}
        self.failures = [f and Failure(*f) for f in saved.get("failures", self.failures)]
        self._events = f"events.out.tfevents.{time.time_ns()}"
        for curve in self._curves:
            (self.directory / curve).mkdir(parents=True, exist_ok=True)
            self._event(curve, Event(file_version="brain.Event:2"))
            self._event(curve, Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))
        self.flush()

    def _event(self, curve: Path, event: Event) -> None:
        event.wall_time = time.time()
        RecordWriter(self._buffers[curve / self._events]).write(event.SerializeToString())

    def add(self, report: Report, timings: Mapping[str, float]) -> None:
        for k, failure in enumerate(report.failures):
            if failure is not None and failure.step <= report.step and self.failures[k] is None:
                self.failures[k] = failure
        if report.clock:
            self._buffers[Path(TIMES)].write(f"{report.step},{report.clock - self._began:.3f}\n".encode())
        if not report.metrics:
            return
        names, values = list(report.metrics), np.array(list(report.metrics.values()), np.float64)
        kept = np.isfinite(values) & [failure is None for failure in self.failures]
        for name, row, keep in zip(names, values, kept):
            self.last.setdefault(name, np.full(len(row), np.nan))[keep] = row[keep]
            middle = f"{report.step},{name},"
            lines = [f"{p}{middle}{v:.9g}\n" for p, v in zip(self._prefixes[keep], row[keep].tolist())]
            self._buffers[Path(CSV)].write("".join(lines).encode())
        for curve, members in self._curves.items():
            sums, counts = np.where(kept[:, members], values[:, members], 0).sum(1), kept[:, members].sum(1)
            means = {name: s / n for name, s, n in zip(names, sums.tolist(), counts.tolist()) if n}
            if means:
                event = Event(step=report.step)
                # Means get their own charts, where thirty seeds cannot hide them.
                prefix = "average/" if curve.name == "mean" else ""
                for name, value in (means | dict(timings)).items():
                    event.summary.value.add(tag=prefix + name, simple_value=value)
                self._event(curve, event)

    def flush(self) -> None:
        for path, buffer in self._buffers.items():
            try:
                with (self.directory / path).open("ab") as file:
                    file.write(buffer.getvalue())
            except OSError as error:
                raise OSError(f"could not write {self.directory / path}: {error.strerror}") from None
        self._buffers.clear()

    def mark(self) -> dict[str, Any]:
        """Put everything on disk, and say how far it goes."""
        self.flush()
        with (self.directory / CSV).open("ab") as file:
            os.fsync(file.fileno())
        sizes = {path.relative_to(self.directory).as_posix(): path.stat().st_size for path in self._files()}
        return {"sizes": sizes, "failures": self.failures, "seconds": time.monotonic() - self._began}
