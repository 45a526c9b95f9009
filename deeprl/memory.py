"""Refusing work that cannot fit, before it starts."""

import math
from contextlib import suppress
from pathlib import Path

import psutil

from deeprl.errors import UserError

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By the controller's name in versions 2 and 1: the limit, the use, and the cache that can be dropped.
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def _room_in_cgroups() -> float:
    """The least room under the limits that a container or a scheduler has set."""
    room = math.inf
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        for group in (Path(path), *Path(path).parents) if controller in _FILES else ():
            folder, (limit, use, cache) = CGROUPS / controller / group.relative_to("/"), _FILES[controller]
            with suppress(OSError, ValueError):  # no such group here, or a limit of "max"
                left = int((folder / limit).read_text()) - int((folder / use).read_text())
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                room = min(room, left + int(stat.get(cache, 0)))
    return room


def free_memory(processes: int = 1) -> float:
    """The bytes that this many processes, like the present one, can still take between them."""
    free, process = min(psutil.virtual_memory().available, _room_in_cgroups()), psutil.Process()
    if psutil.LINUX and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free = min(free, processes * (limit - process.memory_info().vms))
    return free


def require_memory(needed: float, work: str, free: float | None = None, kind: str = "memory") -> None:
    """`needed` is in bytes, beyond what the process already holds."""
    if needed > (free := free_memory() if free is None else free):
        raise UserError(
            f"{work} would need about {needed / 1e9:,.1f} GB of {kind}, and {free / 1e9:.1f} GB is free"
        )


def dense_bytes(states: int, actions: int) -> float:
    """What a process needs for a finite problem's exact answers."""
    return 8 * states**2 * (2 * actions + 4)


def require_dense(states: int, actions: int) -> None:
    require_memory(dense_bytes(states, actions), f"exact answers for {states:,} states")
