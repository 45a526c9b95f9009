"""The rows of a log that a policy learned from, which no estimate may use. None means there is no telling."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy import ndarray

from deeprl import settings
from deeprl.datasets import provenance
from deeprl.datasets.dataset import Dataset
from deeprl.datasets.loading import holdout_share, load_log
from deeprl.envs.encoding import Encoding
from deeprl.errors import UserError
from deeprl.runs import saved, storage

FORMAT_1_ENDS = "episode(_id)?|truncated|timeouts?|truncations|next_obs.*"  # what ended episodes there
UNRECORDED = (
    "there is no record of the policy's training rows, so it may have been trained on these episodes. Keep "
    "an exported policy in its run directory. For a run of format 1, put its log back unchanged, give a file "
    "that starts with that log, or train again"
)


def _by_records(log: Dataset, directory: Path) -> ndarray:
    records = map(provenance.Record.read, directory.glob(provenance.FILES))
    return np.any([np.zeros(len(log.rows), bool), *(record.trained_rows(log) for record in records)], 0)


def _by_fingerprint(log: Dataset, env: settings.Env, policy: saved.Saved) -> ndarray | None:
    """For a run of format 1, if `log` starts with its log and is split as it was."""
    count, fingerprint = policy.metadata.get("inputs") or (0, None)
    mapped = env.options.get("columns") or {}
    ends = [name for role in {"episode", "truncated", "next_obs"} - {*mapped} for name in log.columns[role]]
    if log.fingerprint(count) != fingerprint or not all(re.fullmatch(FORMAT_1_ENDS, name) for name in ends):
        return None
    return ~log.held_out(holdout_share(env)) & (log.episode <= log.episode[count - 1])


def of_run(log: Dataset, env: settings.Env, policy: saved.Saved) -> ndarray | None:
    if env.kind != "log" or (policy.directory / provenance.FILE).exists():
        return _by_records(log, policy.directory)
    if (rows := _by_fingerprint(log, env, policy)) is not None:
        return rows
    with suppress(UserError, OSError):  # the original has gone, or another file has taken its place
        original = load_log(replace(env, interest=None), policy.codec, encoding=Encoding.of(policy.metadata))
        if (rows := _by_fingerprint(original, env, policy)) is not None:
            return provenance.Record.of(original, rows).trained_rows(log)
    return None


def of_export(log: Dataset, path: Path, metadata: Mapping[str, Any]) -> ndarray | None:
    """The record stays in the run directory, so the exported file must lie there too."""
    directory = path.parent
    if not all((directory / name).is_file() for name in (provenance.FILE, storage.POLICY)):
        return None
    same_log = saved.read(directory, best=False)[1].get("inputs") == metadata["inputs"]
    return _by_records(log, directory) if same_log else None
