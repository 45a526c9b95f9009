"""Settings to logs: reading one for training, and assessing a run on one."""

from contextlib import suppress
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

TRAINING_COPIES, ASSESSING_COPIES = 2.3, 7  # peak memory, measured in copies of the log
MODELLED = "The log has no propensities, so these results rest on a fitted model of its behaviour policy."


def _holdout(env: settings.Env) -> float:
    return checks.convert(env.options.get("holdout", 0), Annotated[float, Meta(ge=0, le=0.9)], "env.holdout")


def _read(env: settings.Env, codec: Codec | None, functions: objects.Functions, copies: float = 2) -> Log:
    options = {name: value for name, value in env.options.items() if name != "holdout"}
    log = objects.call_with_options(
        read_log, replace(env, options=options, discount=None), codec=codec, copies=copies
    )
    if (interest := objects.interest(env, functions)) is not None:
        log.column("interest")[:] = interest_values(interest, log.layout.fields(log.rows)["obs"])
    return log


@dataclass
class PreparedLog:
    data: Dataset
    codec: Codec
    notes: list[str]
    facts: dict[str, Any]


def prepared_log(
    job: Job, algo: settings.Neural, task: Task | None, functions: objects.Functions
) -> PreparedLog:
    holdout = _holdout(job.env)
    log = _read(job.env, task.codec if task else None, functions, TRAINING_COPIES)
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


def _trained_on(log: Log, job: Job, policy: SavedPolicy) -> np.ndarray:
    """The rows of `log` that the run learned from, if it starts with them or repeats whole episodes."""
    count, fingerprint = policy.facts.get("inputs") or (0, None)

    def in_training(log: Log) -> np.ndarray | None:
        if not count or log.fingerprint(count) != fingerprint:
            return None
        return ~log.held_out(_holdout(job.env)) & (log.episode <= log.episode[count - 1])

    if (rows := in_training(log)) is not None:
        return rows
    if count and Path(job.env.options["path"]).exists():
        with suppress(UserError):  # another file has taken its place
            original = _read(replace(job.env, interest=None), policy.codec, objects.Functions())
            if (rows := in_training(original)) is not None:
                hashes = original.episode_hashes()[rows[original.column("first") > 0]]
                # Where episodes recur by chance, an equal one is no sign of a copy.
                if len(np.unique(hashes)) > 0.99 * len(hashes):
                    return np.isin(log.episode_hashes(), hashes)[log.episode]
    return np.zeros(len(log.rows), bool)


def assess_on_log(job: Job, policy: SavedPolicy, path: Path, discount: float) -> dict[str, Any]:
    if policy.actor is None:
        raise UserError(
            "--data needs a run of a PyTorch learner: cofpac, ace, offpac, td3 or deep_bounded_ac"
        )
    options = {"path": str(path), "columns": job.env.options.get("columns")}
    log = _read(replace(job.env, options=options), policy.codec, objects.Functions(), ASSESSING_COPIES)
    trained_on = _trained_on(log, job, policy)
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
