"""Settings to logs: reading one for training, and assessing a run on one."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from deeprl import settings
from deeprl.config import checks, compose, objects
from deeprl.data.logs import Log, read_log
from deeprl.data.spaces import Codec
from deeprl.data.task import Task, interest_values
from deeprl.errors import UserError
from deeprl.offline import evaluation
from deeprl.offline.dataset import Dataset, dataset
from deeprl.runs.neural import one_thread
from deeprl.runs.policy import SavedPolicy
from deeprl.settings import Job

MODELLED = "The log has no propensities, so these results rest on a fitted model of its behaviour policy."


def _read(env: settings.Env, codec: Codec | None, functions: objects.Functions) -> tuple[Log, float]:
    options = dict(env.options)
    holdout = checks.convert(options.pop("holdout", 0), Annotated[float, Meta(ge=0, le=0.9)], "env.holdout")
    log = objects.call_with_options(read_log, replace(env, options=options, discount=None), codec=codec)
    if (interest := objects.interest(env, functions)) is not None:
        log.column("interest")[:] = interest_values(interest, log.layout.fields(log.rows)["obs"])
    return log, holdout


@dataclass
class PreparedLog:
    data: Dataset
    codec: Codec
    notes: list[str]
    facts: dict[str, Any]


def prepared_log(
    job: Job, algo: settings.Neural, task: Task | None, functions: objects.Functions
) -> PreparedLog:
    log, holdout = _read(job.env, task.codec if task else None, functions)
    if task is not None:
        log.codec.check_same(task.codec, "the log")
    if job.env.discount is None:
        job.env.discount = objects.default_discount(log.time_limit)
    with one_thread():
        data = dataset(log, ~log.held_out(holdout), algo.standardize, with_model=algo.actor.trust is not None)
    notes = [
        f"Trained on {data.count:,} of {len(log.rows):,} rows, with a discount of {job.env.discount:.4g}.",
        f"To compare with the logger: python -m deeprl.evaluate DIR --data {job.env.options['path']}",
        *[MODELLED] * (not log.has_propensities),
    ]
    facts = {
        "inputs": [len(log.rows), log.fingerprint(len(log.rows))],
        "propensities": "logged" if log.has_propensities else "fitted",
    }
    return PreparedLog(data, log.codec, notes, facts)


def assess_on_log(job: Job, policy: SavedPolicy, path: Path, discount: float) -> dict[str, Any]:
    """If the file starts with the rows that the run was trained on, those episodes are left out."""
    if policy.actor is None:
        raise UserError(
            "--data needs a run of a PyTorch learner: cofpac, ace, offpac, td3 or deep_bounded_ac"
        )
    own = job.env.options if job.env.kind == "log" else {}
    options = {"path": str(path), "columns": own.get("columns"), "holdout": own.get("holdout", 0)}
    log, holdout = _read(replace(job.env, options=options), policy.codec, objects.Functions())
    count, fingerprint = policy.facts.get("inputs") or (0, None)
    trained_on = np.zeros(len(log.rows), bool)
    if count and log.fingerprint(count) == fingerprint:
        trained_on = ~log.held_out(holdout) & (log.episode <= log.episode[count - 1])
    if trained_on.all() or log.episode[-1] == 0:
        raise UserError(
            f"{path} has no episodes to spare: give a longer log, or train with env.holdout above 0"
        )
    config = checks.convert(
        compose.resolved(compose.compose("train", ["experiment=refit"]))["algo"], settings.ActorCritic
    )
    with one_thread():
        assessment = evaluation.evaluate(log, policy.actor, discount, trained_on, config)
    return asdict(assessment) | {
        "discount": discount,
        "horizon": int(evaluation.remaining_steps(log).max()),
        "episodes": len(np.unique(log.episode[~trained_on])),
        "rows": int((~trained_on).sum()),
        "notes": [MODELLED] * (not log.has_propensities),
    }
