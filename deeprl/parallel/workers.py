"""Objects hosted on other cores.

Workers are forked, so they start at once and can use a notebook's classes and lambdas. `forking.py`
decides whether that is safe; where it is not, the same objects are hosted in the one process.
"""

import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Thread
from typing import Any

import numpy as np
import psutil

from deeprl.parallel import signals
from deeprl.seeding import OwnRandomness

_PR_SET_PDEATHSIG = 1
# How long workers get to close their environments, after a job has ended well or been broken off.
PATIENCE_SECONDS, HASTE_SECONDS = 60.0, 1.0


class WorkerTraceback(Exception):
    """The cause of an error that a worker raised: where it happened there."""


def _failure(error: BaseException) -> bytes:
    where = "in a worker process:\n" + "".join(traceback.format_exception(error)).rstrip()
    with suppress(Exception):  # not every exception survives pickling
        if isinstance(error, Exception):
            return pickle.dumps((pickle.loads(pickle.dumps(error)), where))
    return pickle.dumps((RuntimeError(f"a worker failed with {error!r}"), where))


def _close(host: Any) -> None:
    if hasattr(host, "close"):
        host.close()


def _serve(make: Callable[[], Any], pipe: Connection, parent: int) -> None:
    """Answer every request, also after a failure, until the parent kills this process."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
    signals.leave_to_parent()
    os.register_at_fork(after_in_child=pipe.close)  # so that the pipe ends when this process does
    OwnRandomness(os.getpid()).__enter__()  # or all workers would draw the same global random numbers
    host = failure = None
    try:
        host = make()  # before any thread starts, since it may fork workers of its own
    except BaseException as error:
        failure = _failure(error)
    # Threads drain and fill the pipe, so that neither side ever blocks the other.
    requests: SimpleQueue[bytes] = SimpleQueue()
    Thread(target=lambda: deque(map(requests.put, iter(pipe.recv_bytes, None)), 0), daemon=True).start()
    sender = ThreadPoolExecutor(1)
    for request in iter(requests.get, None):
        try:
            function, arguments = pickle.loads(request)
            skips = failure is not None and function is not _close
            reply = failure if skips else pickle.dumps((function(host, *arguments), None))
        except BaseException as error:
            reply = failure = _failure(error)
        sys.stdout.flush()
        sender.submit(pipe.send_bytes, reply or b"")


class Worker:
    """Hosts `make()`, in a process of its own if `in_subprocess`. Calls are answered in order."""

    def __init__(self, make: Callable[[], Any], in_subprocess: bool) -> None:
        self.in_subprocess, self.host = in_subprocess, None if in_subprocess else make()
        self.waiting: deque[list[Any]] = deque()
        if in_subprocess:
            context = multiprocessing.get_context("fork")
            self.pipe, other_end = context.Pipe()
            self.process = context.Process(target=_serve, args=(make, other_end, os.getpid()))
            self.process.start()
            other_end.close()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
        """Start `function(host, *arguments)`. Returns a function that waits for its result."""
        if not self.in_subprocess:
            value = function(self.host, *arguments)
            return lambda deadline=None: value
        slot: list[Any] = []
        self.waiting.append(slot)
        with suppress(ConnectionError):  # reported when the result is asked for
            self.pipe.send_bytes(pickle.dumps((function, arguments)))
        return partial(self._result, slot)

    def _result(self, slot: list[Any], deadline: float | None = None) -> Any:
        while not slot:
            try:
                if deadline is not None and not self.pipe.poll(max(0, deadline - time.monotonic())):
                    raise TimeoutError("a worker process did not answer")
                reply = self.pipe.recv_bytes()
            except (EOFError, ConnectionError):
                raise ChildProcessError(
                    "a worker process died; did its environment crash, or the machine run out of memory?"
                ) from None
            self.waiting.popleft().append(reply)
        value, where = pickle.loads(slot[0])
        if where is not None:
            raise value from WorkerTraceback(where)
        return value

    def family(self) -> list[psutil.Process]:
        """The worker's process, and all that it has started."""
        with suppress(psutil.Error):
            if self.in_subprocess:
                process = psutil.Process(self.process.pid)
                return [process, *process.children(recursive=True)]
        return []


def close(members: Sequence[Worker]) -> None:
    """Let the hosts close, for a bounded time, and leave no process behind."""
    broken_off, processes = sys.exc_info()[1] is not None, [p for w in members for p in w.family()]
    deadline = time.monotonic() + (HASTE_SECONDS if broken_off else PATIENCE_SECONDS)
    try:
        for closed in [worker.submit(_close) for worker in members]:
            with suppress(Exception if broken_off else TimeoutError):
                closed(deadline)
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        for worker in members:
            if worker.in_subprocess:
                worker.process.join()
                worker.pipe.close()


def shares(count: int, parts: int) -> list[slice]:
    """Split `count` runs as evenly as can be, into at most `parts` slices."""
    parts = max(1, min(parts, count))
    return [slice(count * k // parts, count * (k + 1) // parts) for k in range(parts)]


def joined(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The shares' arrays, end to end on the run axis."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class WorkerPool:
    """A worker for each share of some runs.

    Args:
        cleanup: ends the workers when it closes.
        make: builds a worker's host from its slice of the runs.
        runs, size: the number of runs, and the most workers to split them among.
    """

    def __init__(
        self, cleanup: ExitStack, make: Callable[[slice], Any], runs: int, size: int, in_subprocess: bool
    ) -> None:
        self.parts, self.members = shares(runs, size), list[Worker]()
        cleanup.callback(close, self.members)
        for part in self.parts:
            self.members.append(Worker(partial(make, part), in_subprocess))

    def submit(
        self, function: Callable[..., Any], by_run: Mapping[str, Any], *shared: Any
    ) -> Callable[[], list[Any]]:
        """Call `function` on every host, with its share of each value of `by_run`, and then `shared`."""
        results = [
            member.submit(function, {name: values[part] for name, values in by_run.items()}, *shared)
            for member, part in zip(self.members, self.parts)
        ]
        return lambda: [result() for result in results]
