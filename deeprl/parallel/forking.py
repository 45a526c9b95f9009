"""Whether a forked copy of this process would work as the original does.

A fork has none of its parent's threads: not an environment's, and not those that autograd starts for a GPU.
"""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from deeprl.parallel import machine, workers

if TYPE_CHECKING:
    from deeprl.envs.task import Task

Trial = Callable[[], object]
# Packages whose threads serve the interpreter or the terminal, and never an environment.
HOSTS = ("ipykernel", "IPython", "tqdm", "debugpy", "pydevd", "_pydevd_bundle", "_pydev_bundle")


def _other_threads() -> list[str]:
    def package(thread: threading.Thread) -> str:
        owner = getattr(thread, "_target", None) or type(thread)
        return str(getattr(owner, "__module__", "")).partition(".")[0]

    own = (threading.current_thread(), threading.main_thread())
    return [
        thread.name for thread in threading.enumerate() if thread not in own and package(thread) not in HOSTS
    ]


def _call(function: Trial) -> None:
    function()


def obstacle(tasks: Sequence["Task"], users_code: bool = False, trials: Sequence[Trial] = ()) -> str | None:
    """Why this job must not fork, if there is a reason.

    A first fork must get through a few steps of each environment that is not a stock one. That finds what
    cannot be seen from Python, such as a library's own threads.

    Args:
        tasks: the environments that workers would step.
        users_code: whether they would run other code that may rely on the parent's threads.
        trials: further samples of the workers' work.
    """
    if not machine.can_fork():
        return None
    if any(task.envs for task in tasks):
        return "the environment is a vector, or the only one of its kind"
    own = list({id(task): task for task in tasks if not task.is_stock}.values())
    if (users_code or own) and (threads := _other_threads()):
        return f"a worker process would lack the thread {threads[0]!r}"
    seconds = sum(task.trial_seconds for task in own)
    for trial in [*(task.trial for task in own), *trials]:
        worker = workers.Worker(lambda trial=trial: trial, in_subprocess=True)  # type: ignore[misc]
        try:
            worker.submit(_call)(time.monotonic() + 5 + 10 * seconds)
        except Exception as error:
            workers.close([worker])
            return f"a trial in a worker process failed ({error!r:.120})"
        workers.close([worker])
    return None
