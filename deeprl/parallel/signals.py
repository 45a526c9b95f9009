"""Stopping only after a checkpoint, without passing that on to the processes that an environment starts."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]


class Signals:
    """Holds back stop signals until the loop has saved a checkpoint. A second one is not held.

    Slurm signals a job and its step together, so a repeat within a second counts only if it is a Ctrl-C.
    """

    def __init__(self) -> None:
        self.held: list[int] = []
        self.original: dict[int, Any] = {}
        self.since = 0.0

    def __call__(self, number: int, frame: Any) -> None:
        if number not in self.held:
            self.held.append(number)
            self.since = time.monotonic()
        elif number == signal.SIGINT or time.monotonic() > self.since + 1:
            self.deliver()

    def deliver(self) -> None:
        """Hand each to its earlier handler, which usually ends the process. Slurm's may requeue it."""
        while self.held:
            number = self.held.pop(0)
            if number == signal.SIGTERM and self.original[number] == signal.SIG_DFL:
                raise SystemExit(128 + number)
            signal.signal(number, self.original[number])
            signal.raise_signal(number)
            signal.signal(number, self)

    @contextmanager
    def holding(self) -> Iterator[None]:
        if threading.current_thread() is threading.main_thread():
            self.original = {number: signal.signal(number, self) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            for number, handler in self.original.items():
                signal.signal(number, handler)


def _carry_on(number: int, frame: Any) -> None:
    """Unlike `SIG_IGN`, a handler does not outlast `exec`."""


def leave_to_parent() -> None:
    """In a worker: the parent checkpoints first, and then stops its workers."""
    for number in STOP_SIGNALS:
        signal.signal(number, _carry_on)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


_forking = threading.local()


def _before_fork() -> None:
    """A signal that reached the child before it had dropped our handlers would be lost."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _after_fork_in_child() -> None:
    for number in STOP_SIGNALS:
        if (handler := signal.getsignal(number)) is _carry_on or isinstance(handler, Signals):
            signal.signal(number, signal.SIG_DFL)
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
