"""Assessing a saved policy on a log."""

import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from deeprl.datasets import provenance
from deeprl.datasets.loading import MODELLED, holdout_share, load_log
from deeprl.datasets.log_order import SCATTERED
from deeprl.datasets.logs import Dataset
from deeprl.errors import UserError
from deeprl.evaluation import off_policy
from deeprl.evaluation.confounding import hidden_cause
from deeprl.evaluation.estimators import CANNOT_TELL
from deeprl.nn.numerics import torch_defaults
from deeprl.runs.saved import Saved
from deeprl.runs.saved_agent import SavedAgent
from deeprl.settings import Job

ASSESSING_COPIES = 7  # peak memory, measured in copies of the log
FORMAT_1_ENDS = "episode(_id)?|truncated|timeouts?|truncations|next_obs.*"  # what ended episodes there
UNRECORDED = (
    "the run has no record of its training rows, so it may have been trained on these episodes. Put its "
    "log back at {path} unchanged, give a file that starts with that log, or train again"
)


def _by_fingerprint(log: Dataset, job: Job, policy: Saved) -> np.ndarray | None:
    """The rows that a run of format 1 learned from, if `log` starts with its log and is split as it was."""
    count, fingerprint = policy.metadata.get("inputs") or (0, None)
    mapped = job.env.options.get("columns") or {}
    ends = [name for role in {"episode", "truncated", "next_obs"} - {*mapped} for name in log.columns[role]]
    if log.fingerprint(count) != fingerprint or not all(re.fullmatch(FORMAT_1_ENDS, name) for name in ends):
        return None
    return ~log.held_out(holdout_share(job.env)) & (log.episode <= log.episode[count - 1])


def _trained_on(log: Dataset, job: Job, policy: Saved) -> np.ndarray | None:
    """The rows of `log` that the run learned from, or None if there is no telling."""
    records = [provenance.Record.read(path) for path in policy.directory.glob(provenance.FILES)]
    if job.env.kind != "log" or (policy.directory / provenance.FILE).exists():
        return np.any([np.zeros(len(log.rows), bool), *(record.trained_rows(log) for record in records)], 0)
    if (rows := _by_fingerprint(log, job, policy)) is not None:
        return rows
    with suppress(UserError, OSError):  # the original has gone, or another file has taken its place
        original = load_log(replace(job.env, interest=None), policy.codec)
        if (rows := _by_fingerprint(original, job, policy)) is not None:
            return provenance.Record.of(original, rows).trained_rows(log)
    return None


def assess_on_log(job: Job, policy: Saved, path: Path, discount: float) -> dict[str, Any]:
    if not isinstance(policy, SavedAgent):
        raise UserError(
            "--data needs a run of a PyTorch learner: cofpac, ace, offpac, td3 or deep_bounded_ac"
        )
    options = {"path": str(path), "columns": job.env.options.get("columns")}
    log = load_log(
        replace(job.env, options=options),
        policy.codec,
        ASSESSING_COPIES,
        keep_unused=True,
    )
    objection = SCATTERED if log.scattered else hidden_cause(log)
    if (trained_on := _trained_on(log, job, policy)) is None:
        trained_on = np.zeros(len(log.rows), bool)
        objection = UNRECORDED.format(path=job.env.options["path"])
    log.split_where_changing(trained_on)
    if trained_on.all() or log.episode[-1] == 0:
        raise UserError(
            f"{path} has no episodes to spare: give a longer log, or train with env.holdout above 0"
        )
    with torch_defaults():
        assessment = off_policy.evaluate(
            log, off_policy.assessed(policy.policy, job.algo.actor.std), discount, trained_on
        )
    if objection:
        assessment.verdict, assessment.reason = CANNOT_TELL, objection
    return asdict(assessment) | {
        "columns": log.notes,
        "discount": discount,
        "horizon": int(off_policy.remaining_steps(log).max()),
        "episodes": len(np.unique(log.episode[~trained_on])),
        "rows": int((~trained_on).sum()),
        "notes": [MODELLED] * (not log.has_propensities),
    }
