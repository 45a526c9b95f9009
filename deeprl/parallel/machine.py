"""Sharing a machine between jobs: its cores, and locks on files."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


def can_fork() -> bool:
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1


def try_lock(path: Path, stack: ExitStack) -> bool:
    """Lock a file or directory until `stack` closes or the process dies. False if another holds it."""
    if sys.platform == "win32":
        return True
    import fcntl

    handle = os.open(path, os.O_RDONLY | (0 if path.is_dir() else os.O_CREAT), 0o600)
    stack.callback(os.close, handle)
    with suppress(OSError):  # some network file systems have no locks
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@contextmanager
def claimed_cores(wanted: int, forced: int | None) -> Iterator[int]:
    """Up to `wanted` of the cores that no other job of this user has claimed, and at least one."""
    if not can_fork():
        yield 1
        return
    folder = Path(tempfile.gettempdir(), f"deeprl-cores-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    with ExitStack() as stack:
        held = 0
        for core in sorted(os.sched_getaffinity(0)):
            if held < min(wanted, forced or wanted):
                held += try_lock(folder / str(core), stack)
        yield min(wanted, forced) if forced else max(held, 1)
