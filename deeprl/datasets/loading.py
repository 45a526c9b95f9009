"""Reading the log that a job names."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from gymnasium import spaces
from msgspec import Meta
from msgspec.structs import replace

from deeprl import settings
from deeprl.config.conversion import convert
from deeprl.datasets import provenance
from deeprl.datasets.dataset import Dataset
from deeprl.datasets.logs import read_log
from deeprl.datasets.transitions import Transitions, transitions
from deeprl.envs import building
from deeprl.envs.encoding import Encoding
from deeprl.envs.spaces import Codec
from deeprl.envs.task import Task, interest_values
from deeprl.errors import UserError
from deeprl.runs import saved, storage
from deeprl.settings import Job

TRAINING_COPIES = 2.3  # peak memory, measured in copies of the log
# How the log of a run from before these settings was read, which must not change when it is resumed.
BEFORE_THEIR_TIME = {"categories": [], "max_gap": math.inf}
FOCUSED = (
    "In {:.0%} of those rows the logger acts differently and earns more, so learning drew mostly on them. "
    "algo.focus=1 draws on all rows alike."
)
MODELLED = "The log has no propensities, so these results rest on a fitted model of its behaviour policy."


def holdout_share(env: settings.Env) -> float:
    return convert(env.options.get("holdout", 0), Annotated[float, Meta(ge=0, le=0.9)], "env.holdout")


def load_log(env: settings.Env, codec: Codec | None, **reading: Any) -> Dataset:
    """`reading` are further arguments of `read_log`."""
    options = BEFORE_THEIR_TIME | {name: value for name, value in env.options.items() if name != "holdout"}
    env = replace(env, options=options, discount=None)
    log = building.call_with_options(read_log, env, codec=codec, **reading)
    if (interest := building.interest(env)) is not None:
        log.column("interest")[:] = interest_values(interest, log.layout.fields(log.rows)["obs"])
    if env.from_start:
        log.column("interest")[:] = log.column("first") / log.column("first").mean(dtype=float)
    return log


@dataclass
class PreparedLog:
    data: Transitions
    codec: Codec
    notes: list[str]
    metadata: dict[str, Any]
    digest: str
    files: dict[str, bytes]  # for the run directory, by name


def _check_categories(init: str, encoding: Encoding) -> None:
    """Networks that were trained on other labels would silently take one for another."""
    earlier = Encoding.of(saved.read(Path(init), best=False)[1]) or Encoding([])
    labels = [[*e.categories.values(), e.actions] for e in (earlier, encoding)]
    if earlier.columns and labels[0] != labels[1]:
        raise UserError(f"the policy in {init} has other categories than this log: train without init")


def prepared_log(job: Job, task: Task | None) -> PreparedLog:
    holdout = holdout_share(job.env)
    log = load_log(job.env, task.codec if task else None, copies=TRAINING_COPIES)
    if task is not None:
        log.codec.check_same(task.codec, "the log")
    if job.init and Path(job.init, storage.POLICY).is_file():  # it may have gone since this run began
        _check_categories(job.init, log.encoding)
    if job.env.discount is None:
        job.env.discount = building.default_discount(log.time_limit, job.algo.longest_horizon)
    if job.algo.actor.trust == "auto":  # straying costs more where it can end an episode
        job.algo.actor.trust = 1.0 if log.column("terminated").any() else 2.5
    trained = ~log.held_out(holdout)
    files = {provenance.FILE: provenance.Record.of(log, trained).to_bytes()}
    data = transitions(log, trained, job.algo.actor.trust is not None, job.algo.focus, job.env.discount)
    notes = [
        *log.notes,
        f"Trained on {data.count:,} of {len(log.rows):,} rows, with a discount of {job.env.discount:.4g}.",
        *[FOCUSED.format(data.focus)] * (job.algo.focus is None and data.draws is not None),
        f"To compare with the logger: python -m deeprl.evaluate DIR --data {job.env.options['path']}",
        *[MODELLED] * (not log.has_propensities),
    ]
    metadata: dict[str, Any] = {
        "inputs": [len(log.rows), log.fingerprint(len(log.rows))],
        "propensities": "logged" if log.has_propensities else "fitted",
    }
    if (
        task is None
        and isinstance(space := log.codec.observation_space, spaces.Box)
        and len(space.shape) == 1
    ):
        metadata["encoding"] = asdict(log.encoding)
    return PreparedLog(data, log.codec, notes, metadata, log.digest(), files)
