"""Objects hosted on other cores.

Workers are forked, so they start at once and can use a notebook's lambdas. Forking is safe only on
Linux; elsewhere everything runs in the one process.
"""

import ctypes
import multiprocessing
import os
import signal
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Thread
from typing import Any

from deeprl.errors import UserError
from deeprl.parallel.signals import STOP_SIGNALS

_PR_SET_PDEATHSIG = 1


def _serve(make: Callable[[], Any], pipe: Connection, parent: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
    for number in STOP_SIGNALS:  # the parent checkpoints first, then stops its workers
        signal.signal(number, signal.SIG_IGN)
    # Threads drain and fill the pipe, so that neither side ever blocks the other.
    requests: SimpleQueue[tuple[str, tuple]] = SimpleQueue()
    Thread(target=lambda: deque(map(requests.put, iter(pipe.recv, None)), 0), daemon=True).start()
    sender, host = ThreadPoolExecutor(1), None
    try:
        host = make()
        while True:
            method, arguments = requests.get()
            sender.submit(pipe.send, (getattr(host, method)(*arguments), None))
    except BaseException as error:
        expected = isinstance(error, UserError | OSError)
        reply = error if expected else RuntimeError(f"a worker failed:\n{traceback.format_exc()}")
        sender.submit(pipe.send, (None, reply))
        signal.pause()


class Worker:
    """Hosts `make()`, in a process of its own if `in_subprocess`. Calls are answered in order."""

    def __init__(self, make: Callable[[], Any], in_subprocess: bool) -> None:
        self.host = None if in_subprocess else make()
        self.waiting: deque[list[Any]] = deque()
        if in_subprocess:
            context = multiprocessing.get_context("fork")
            self.pipe, other_end = context.Pipe()
            self.process = context.Process(target=_serve, args=(make, other_end, os.getpid()))
            self.process.start()
            other_end.close()

    def submit(self, method: str, *arguments: Any) -> Callable[[], Any]:
        """Start a call, and return a function that waits for its result."""
        if self.host is not None:
            value = getattr(self.host, method)(*arguments)
            return lambda: value
        slot: list[Any] = []
        self.waiting.append(slot)
        with suppress(BrokenPipeError):  # reported when the result is asked for
            self.pipe.send((method, arguments))

        def result() -> Any:
            while not slot:
                try:
                    value, error = self.pipe.recv()
                except (EOFError, ConnectionError):
                    raise ChildProcessError(
                        "a worker process died; did the machine run out of memory?"
                    ) from None
                if error is not None:
                    raise error
                self.waiting.popleft().append(value)
            return slot[0]

        return result

    def close(self, cleanly: bool) -> None:
        """Only a clean close waits for another process to release its environments."""
        try:
            if cleanly or self.host is not None:
                self.submit("close")()
        finally:
            if self.host is None:
                self.process.kill()
                self.process.join()
                self.pipe.close()


def start(stack: ExitStack, make: Callable[[], Any], in_subprocess: bool) -> Worker:
    """A worker that ends when `stack` closes."""
    worker = Worker(make, in_subprocess)
    stack.push(lambda error, *_: worker.close(cleanly=error is None))
    return worker


def shares(count: int, parts: int) -> list[slice]:
    """Split `count` runs as evenly as can be, into at most `parts` slices."""
    parts = max(1, min(parts, count))
    return [slice(count * k // parts, count * (k + 1) // parts) for k in range(parts)]


class WorkerPool:
    """A worker for each share of some runs. `make` builds a worker's host from its slice of them."""

    def __init__(
        self, stack: ExitStack, make: Callable[[slice], Any], runs: int, size: int, in_subprocess: bool
    ) -> None:
        self.parts = shares(runs, size)
        self.members = [start(stack, partial(make, part), in_subprocess) for part in self.parts]

    def submit(self, method: str, by_run: Mapping[str, Any], *shared: Any) -> Callable[[], list[Any]]:
        """Call `method` on every host, with its share of each value of `by_run`, and then `shared`."""
        results = [
            member.submit(method, {name: values[part] for name, values in by_run.items()}, *shared)
            for member, part in zip(self.members, self.parts)
        ]
        return lambda: [result() for result in results]
