"""Off-policy actor-critics. Heavy libraries are imported only by the calls that need them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from deeprl.errors import UserError

__all__ = ["Results", "UserError", "load_policy", "run"]


def load_policy(directory: str | Path, run: int = 0) -> Callable[[Any], Any]:
    """A function from the environment's own observation to its own greedy action."""
    from deeprl.runs.policy import SavedPolicy

    return SavedPolicy(directory, run)


class Results(dict[str, Any]):
    """What `summary.json` holds, and where it is."""

    directory: Path

    def policy(self, run: int = 0) -> Callable[[Any], Any]:
        return load_policy(self.directory, run)


def run(
    algo: str | None = None,
    env: str | Callable[[], Any] | None = None,
    *,
    directory: str | Path | None = None,
    **overrides: Any,
) -> Results:
    """Train as `python -m deeprl.train` does. `env` is a name, or a function that makes an environment.

    Write the key `algo.critic.lr` as `algo__critic__lr=0.01` or `**{"algo.critic.lr": 0.01}`.
    """
    from deeprl.training.launch import from_python

    given = {name.replace("__", "."): value for name, value in overrides.items()}
    given |= {
        name: value for name, value in (("algo", algo), ("env", env), ("hydra.run.dir", directory)) if value
    }
    summary, where = from_python(given)
    results = Results(summary)
    results.directory = where
    return results
