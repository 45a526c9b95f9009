"""Assessing a saved policy on a log."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from deeprl import settings
from deeprl.config import checks, compose
from deeprl.datasets.loading import MODELLED, holdout_share, load_log
from deeprl.datasets.logs import Dataset
from deeprl.envs import building
from deeprl.errors import UserError
from deeprl.evaluation import off_policy
from deeprl.runs.policy import SavedPolicy
from deeprl.settings import Job
from deeprl.training.neural import one_thread

ASSESSING_COPIES = 7  # peak memory, measured in copies of the log


def _trained_on(log: Dataset, job: Job, policy: SavedPolicy) -> np.ndarray:
    """The rows of `log` that the run learned from, if it starts with them or repeats whole episodes."""
    count, fingerprint = policy.metadata.get("inputs") or (0, None)

    def in_training(log: Dataset) -> np.ndarray | None:
        if not count or log.fingerprint(count) != fingerprint:
            return None
        return ~log.held_out(holdout_share(job.env)) & (log.episode <= log.episode[count - 1])

    if (rows := in_training(log)) is not None:
        return rows
    if count and Path(job.env.options["path"]).exists():
        with suppress(UserError):  # another file has taken its place
            original = load_log(replace(job.env, interest=None), policy.codec, building.Functions())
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
    log = load_log(replace(job.env, options=options), policy.codec, building.Functions(), ASSESSING_COPIES)
    trained_on = _trained_on(log, job, policy)
    if trained_on.all() or log.episode[-1] == 0:
        raise UserError(
            f"{path} has no episodes to spare: give a longer log, or train with env.holdout above 0"
        )
    config = checks.convert(
        compose.resolved(compose.compose("train", ["experiment=refit"]))["algo"], settings.ActorCritic
    )
    with one_thread():
        assessment = off_policy.evaluate(log, policy.actor, discount, trained_on, config)
    return asdict(assessment) | {
        "discount": discount,
        "horizon": int(off_policy.remaining_steps(log).max()),
        "episodes": len(np.unique(log.episode[~trained_on])),
        "rows": int((~trained_on).sum()),
        "notes": [MODELLED] * (not log.has_propensities),
    }
