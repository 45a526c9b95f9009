"""Off-policy actor-critics. Heavy libraries are imported only by the calls that need them."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deeprl.errors import UserError
from deeprl.solve import solve

if TYPE_CHECKING:
    import polars

    from deeprl.report.assessment import Assessment
    from deeprl.runs.saved import Saved
    from deeprl.training.callbacks import Callback

__all__ = ["Results", "UserError", "assess", "load", "load_policy", "read_metrics", "run", "solve"]


def load(
    directory: str | Path, run: int | None = None, *, best: bool = False, trust: bool = False
) -> "Saved":
    """A trained agent, with `act`, `probabilities`, `value`, `q` and `emphasis` for batches of observations.

    Args:
        directory: a run directory.
        run: an index in its stack. The default is the best setting's first seed.
        best: take the agent from the best point of the run's curve, not from its last.
        trust: allow someone else's run directory to import the code that it names, now and later.
    """
    from deeprl.runs import saved, trusting

    if trust:
        trusting.trust(Path(directory))
    return saved.load(directory, run, best)


def load_policy(
    directory: str | Path, run: int | None = None, *, best: bool = False, trust: bool = False
) -> Callable[[Any], Any]:
    """A function from one of the environment's own observations to its own greedy action; see `load`."""
    return load(directory, run, best=best, trust=trust)


def assess(policy: Any, data: str | Path, **options: Any) -> "Assessment":
    """Estimate from a log whether a policy is better than the logger, as `deeprl.evaluate --data` does.

    Args:
        policy: a run's directory or results, a loaded agent, a function of one observation, or an ONNX
            file. It is None if columns of the log hold the policy's choices.
        data: the log's path.
        options: `action`, `probabilities` or `propensity` name those columns. `run`, `best` and
            `stochastic` choose among a run directory's policies. `discount` is the objective's. Any
            setting for reading a log has `__` for a dot, as in `env__columns__reward="profit"`.
    """
    from deeprl.evaluation import assessment

    return assessment.assess(policy, data, **options)


def read_metrics(directory: str | Path) -> "polars.DataFrame":
    """A run directory's logged points: a row for each run and step, and a column for each metric."""
    from deeprl.report.table import metrics_table

    return metrics_table(Path(directory))


class Results(dict[str, Any]):
    """What `summary.json` holds, and in `directory`, where it is."""

    directory: Path

    def agent(self, run: int | None = None, *, best: bool = False) -> "Saved":
        """See `deeprl.load`."""
        return load(self.directory, run, best=best)

    def policy(self, run: int | None = None, *, best: bool = False) -> Callable[[Any], Any]:
        """See `deeprl.load_policy`."""
        return load_policy(self.directory, run, best=best)

    def metrics(self) -> "polars.DataFrame":
        """See `deeprl.read_metrics`."""
        return read_metrics(self.directory)


def run(
    algo: str | type | None = None,
    env: Any = None,
    *,
    directory: str | Path | None = None,
    eval_env: Any = None,
    callback: "Callback | None" = None,
    config_dir: str | Path | None = None,
    **overrides: Any,
) -> Results:
    """Train as `python -m deeprl.train` does.

    Args:
        algo: an algorithm's name, or an agent's class.
        env: a task's name, a Gymnasium id, an environment or a vector of them, or a function that makes one.
        directory: where the results go. The default is a new folder in `runs/`.
        eval_env: the environment that scores the policy, in any of those forms but a task's name.
        callback: called with each logged `Point`. A true result stops the run, which is then saved.
        config_dir: a folder of your own config files, laid out as `conf/` is.
        overrides: any config key, with `__` for a dot: `algo__critic__lr=0.01`, `init=DIR`, `resume=DIR`.
    """
    from deeprl.launch import from_python

    given = {name.replace("__", "."): value for name, value in overrides.items()}
    named = {"algo": algo, "env": env, "env.eval_id": eval_env, "hydra.run.dir": directory}
    given |= {name: value for name, value in named.items() if value is not None}
    summary, where = from_python(given, [Path(config_dir)] if config_dir else [], callback)
    results = Results(summary)
    results.directory = where
    return results
