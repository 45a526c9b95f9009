"""Reading the log that a job names."""

from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from deeprl import settings
from deeprl.config.conversion import convert
from deeprl.datasets import provenance
from deeprl.datasets.logs import Dataset, read_log
from deeprl.datasets.transitions import Transitions, transitions
from deeprl.envs import building
from deeprl.envs.spaces import Codec
from deeprl.envs.task import Task, interest_values
from deeprl.settings import Job

TRAINING_COPIES = 2.3  # peak memory, measured in copies of the log
MODELLED = "The log has no propensities, so these results rest on a fitted model of its behaviour policy."


def holdout_share(env: settings.Env) -> float:
    return convert(env.options.get("holdout", 0), Annotated[float, Meta(ge=0, le=0.9)], "env.holdout")


def load_log(
    env: settings.Env,
    codec: Codec | None,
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
    if (interest := building.interest(env)) is not None:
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


def prepared_log(job: Job, task: Task | None) -> PreparedLog:
    holdout = holdout_share(job.env)
    log = load_log(job.env, task.codec if task else None, TRAINING_COPIES)
    if task is not None:
        log.codec.check_same(task.codec, "the log")
    if job.env.discount is None:
        job.env.discount = building.default_discount(log.time_limit)
    trained = ~log.held_out(holdout)
    files = {provenance.FILE: provenance.Record.of(log, trained).to_bytes()}
    data = transitions(log, trained, with_model=job.algo.actor.trust is not None)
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
