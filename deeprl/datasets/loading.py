"""Reading the log that a job names."""

from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from deeprl import settings
from deeprl.config import checks
from deeprl.datasets import provenance
from deeprl.datasets.logs import Dataset, read_log
from deeprl.datasets.transitions import Transitions, transitions
from deeprl.envs import building
from deeprl.envs.spaces import Codec
from deeprl.envs.task import Task, interest_values
from deeprl.settings import Job
from deeprl.training.neural import one_thread

TRAINING_COPIES = 2.3  # peak memory, measured in copies of the log
MODELLED = "The log has no propensities, so these results rest on a fitted model of its behaviour policy."


def holdout_share(env: settings.Env) -> float:
    return checks.convert(env.options.get("holdout", 0), Annotated[float, Meta(ge=0, le=0.9)], "env.holdout")


def load_log(
    env: settings.Env,
    codec: Codec | None,
    functions: building.Functions,
    copies: float = 2,
    keep_unused: bool = False,
) -> Dataset:
    options = {name: value for name, value in env.options.items() if name != "holdout"}
    log = building.call_with_options(
        read_log,
        replace(env, options=options, discount=None),
        codec=codec,
        copies=copies,
        keep_unused=keep_unused,
    )
    if (interest := building.interest(env, functions)) is not None:
        log.column("interest")[:] = interest_values(interest, log.layout.fields(log.rows)["obs"])
    return log


@dataclass
class PreparedLog:
    data: Transitions
    codec: Codec
    notes: list[str]
    metadata: dict[str, Any]
    digest: str
    files: dict[str, bytes]  # for the run directory, by name


def prepared_log(
    job: Job, algo: settings.Neural, task: Task | None, functions: building.Functions
) -> PreparedLog:
    holdout = holdout_share(job.env)
    log = load_log(job.env, task.codec if task else None, functions, TRAINING_COPIES)
    if task is not None:
        log.codec.check_same(task.codec, "the log")
    if job.env.discount is None:
        job.env.discount = building.default_discount(log.time_limit)
    trained = ~log.held_out(holdout)
    files = {provenance.FILE: provenance.Record.of(log, trained).to_bytes()}
    with one_thread():
        data = transitions(log, trained, algo.standardize, with_model=algo.actor.trust is not None)
    notes = [
        *log.notes,
        f"Trained on {data.count:,} of {len(log.rows):,} rows, with a discount of {job.env.discount:.4g}.",
        f"To compare with the logger: python -m deeprl.evaluate DIR --data {job.env.options['path']}",
        *[MODELLED] * (not log.has_propensities),
    ]
    metadata = {
        "inputs": [len(log.rows), log.fingerprint(len(log.rows))],
        "propensities": "logged" if log.has_propensities else "fitted",
    }
    return PreparedLog(data, log.codec, notes, metadata, log.digest(), files)
