"""Stopping only after a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]


class Signals:
    """Holds back stop signals until the loop has saved a checkpoint. A second one is not held."""

    def __init__(self) -> None:
        self.held: list[int] = []
        self.original: dict[int, Any] = {}

    def _hold(self, number: int, frame: Any) -> None:
        if number in self.held:
            self.deliver()
        else:
            self.held.append(number)

    def deliver(self) -> None:
        """Hand each to its earlier handler, which usually ends the process. Slurm's may requeue it."""
        while self.held:
            number = self.held.pop(0)
            if number == signal.SIGTERM and self.original[number] == signal.SIG_DFL:
                raise SystemExit(128 + number)
            signal.signal(number, self.original[number])
            signal.raise_signal(number)
            signal.signal(number, self._hold)

    @contextmanager
    def holding(self) -> Iterator[None]:
        if threading.current_thread() is threading.main_thread():
            self.original = {number: signal.signal(number, self._hold) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            for number, handler in self.original.items():
                signal.signal(number, handler)
