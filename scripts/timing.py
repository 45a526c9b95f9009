"""Timing a command, with its peak memory."""

import os
import shlex
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil


class Timing(NamedTuple):
    seconds: float
    memory: float
    stdout: str


def timed(*arguments: Any, python: str = sys.executable, pinned: bool = False, code: int = 0) -> Timing:
    """Wall time, and the peak of the summed proportional memory of the process and its workers."""
    pin = (lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})) if pinned else None
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        began, resident, peak = time.perf_counter(), 0, 0
        process = psutil.Popen([python, *map(str, arguments)], stdout=out, stderr=errors, preexec_fn=pin)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                if (
                    now := sum(p.memory_info().rss for p in family)
                ) > 1.03 * resident:  # the other is slow to read
                    resident, peak = now, max(peak, sum(p.memory_full_info().pss for p in family))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        seconds = time.perf_counter() - began
        out.seek(0), errors.seek(0)
        if process.returncode != code:
            raise SystemExit(f"{arguments} failed:\n{errors.read()}")
        return Timing(seconds, peak, out.read())


def command(line: str, **options: Any) -> Timing:
    module, *arguments = shlex.split(line)
    return timed("-m", f"deeprl.{module}", *arguments, **options)


def statement(setup: str, code: str, remark: str = "''") -> Timing:
    """Only `code` is timed, in a new process. `remark` is an expression, whose value is the output."""
    lines = ["import deeprl, time", setup, "t = time.perf_counter()", code]
    timing = timed("-c", "\n".join([*lines, f"print(time.perf_counter() - t, {remark})"]))
    seconds, _, said = timing.stdout.splitlines()[-1].partition(" ")
    return Timing(float(seconds), timing.memory, said)


@cache
def seconds_per_step() -> float:
    """The yardstick: one core stepping a `SyncVectorEnv` of ten Reachers."""
    envs = gym.vector.SyncVectorEnv([lambda: gym.make("Reacher-v5")] * 10)
    envs.reset(seed=0)
    began = time.perf_counter()
    for action in np.random.default_rng(0).uniform(-1, 1, (10_000, 10, 2)):
        envs.step(action)
    return (time.perf_counter() - began) / 100_000
