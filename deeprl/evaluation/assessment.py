"""Assessing a policy on a log: a run, a function, an ONNX file, or columns of the log itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import deeprl
from deeprl import settings
from deeprl.config import compose, conversion
from deeprl.datasets.dataset import Dataset
from deeprl.datasets.loading import MODELLED, load_log
from deeprl.datasets.log_order import SCATTERED
from deeprl.datasets.logs import CandidateColumns
from deeprl.envs import building
from deeprl.envs.encoding import Encoding
from deeprl.envs.spaces import Codec
from deeprl.errors import UserError
from deeprl.evaluation import choices, off_policy, trained_rows
from deeprl.evaluation.choices import Choices
from deeprl.evaluation.confounding import FEWEST_ROWS, hidden_cause
from deeprl.evaluation.onnx_policy import OnnxPolicy
from deeprl.evaluation.verdict import Check
from deeprl.naming import resolve
from deeprl.nn.numerics import torch_defaults
from deeprl.report.assessment import Assessment
from deeprl.runs import saved
from deeprl.runs.directory import read_job
from deeprl.runs.saved_agent import SavedAgent

ASSESSING_COPIES = 7  # peak memory, measured in copies of the log
DECLARATIONS = ("actions", "action_start", "action_low", "action_high")  # a policy's own spaces replace them
UNSEEN = "The policy is taken not to have been fitted to this log. If it was, the estimates flatter it."
SMOOTHED = (
    "The policy's continuous actions have no density, so the weights count logged actions near them. The "
    "estimates that use weights alone describe the policy with a little noise."
)
Names = str | Sequence[str]


@dataclass
class Candidate:
    """A policy, with what it knows of how to read a log.

    `trained_on` finds the rows that it learned from. It gives None if there is no telling, and is itself None
    for a policy that has no record.
    """

    name: str
    choose: Callable[[Dataset], Choices]
    env: settings.Env | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    columns: CandidateColumns = ("", ())
    trained_on: Callable[[Dataset], np.ndarray | None] | None = None


def _of_run(policy: saved.Saved, stochastic: bool) -> Candidate:
    name = f"run {policy.run} of {policy.directory}"
    if not isinstance(policy, SavedAgent):
        return Candidate(
            name, lambda log: choices.of_function(log, policy.probabilities if stochastic else policy)
        )
    env = read_job(policy.directory).env
    return Candidate(
        f"the {'stochastic' if stochastic and policy.policy.stochastic else 'greedy'} policy of {name}",
        lambda log: choices.of_policy(log, policy.policy, stochastic),
        env,
        policy.metadata,
        trained_on=lambda log: trained_rows.of_run(log, env, policy),
    )


def _of_onnx(path: Path) -> Candidate:
    policy = OnnxPolicy(path)
    found = Candidate(
        str(path), lambda log: choices.of_outputs(log, policy.outputs(log)), None, policy.metadata
    )
    if "inputs" in policy.metadata:  # it was trained on a log
        found.trained_on = lambda log: trained_rows.of_export(log, path, policy.metadata)
    return found


def _of_columns(kind: str, given: Names) -> Candidate:
    names = [given] if isinstance(given, str) else given
    return Candidate(
        f"the {kind} in {', '.join(names)}", lambda log: choices.of_columns(log, kind), columns=(kind, names)
    )


def _candidate(
    policy: Any, columns: dict[str, Names], run: int | None, best: bool, stochastic: bool
) -> Candidate:
    if len(columns) + (policy is not None) != 1:
        raise UserError(
            "give one policy: a run directory, a module:function, an ONNX file, or the columns with its "
            "action, its probabilities or its propensity"
        )
    policy = policy.directory if isinstance(policy, deeprl.Results) else policy
    if isinstance(policy, str | Path) and Path(policy).is_dir():
        policy, run, best = saved.load(policy, run, best), None, False
    if run is not None or best or (stochastic and not isinstance(policy, saved.Saved)):
        raise UserError("run, best and stochastic choose among a run directory's policies: leave them out")
    if columns:
        return _of_columns(*columns.popitem())
    if isinstance(policy, saved.Saved):
        return _of_run(policy, stochastic)
    if str(policy).lower().endswith(".onnx"):
        return _of_onnx(Path(policy))
    function = resolve(policy, "policy") if ":" in str(policy) else policy
    if not callable(function):
        raise UserError(f"{policy} is not a run directory, a module:function or an .onnx file")
    return Candidate(
        getattr(function, "__name__", str(policy)), lambda log: choices.of_function(log, function)
    )


def _settings(own: settings.Env | None, path: Path, overrides: Mapping[str, Any]) -> settings.Env:
    """A run on a log reads other logs as it read that one."""
    plain = msgspec.yaml.decode((compose.CONF / "env" / "Log.yaml").read_bytes())
    for key in overrides:
        if key.split(".")[0] != "env" or [*key.split("."), ""][1] not in plain.keys() - {
            "path",
            "holdout",
            "discount",
        }:
            raise UserError(f"{key} is not a setting for reading a log: see env=Log")
    if own is not None and own.kind == "log":
        plain = {name: value for name, value in own.options.items() if name not in DECLARATIONS}
    plain |= {"name": "Log", "kind": "log", "path": str(path), "interest": own and own.interest}
    changed = conversion.updated({"env": plain}, overrides)["env"]
    return conversion.convert(conversion.with_options(changed), settings.Env, "env")


def _read(policy: Candidate, path: Path, overrides: Mapping[str, Any]) -> Dataset:
    env, spaces = _settings(policy.env, path, overrides), policy.metadata.get("spaces")
    codec = Codec.from_json(spaces) if spaces else building.task(env).codec if env.id else None
    log = load_log(
        env,
        codec,
        encoding=Encoding.of(policy.metadata),
        copies=ASSESSING_COPIES,
        keep_unused=True,
        candidate=policy.columns,
    )
    if spaces and codec:
        codec.check_same(log.codec, "the policy")
    return log


def _confounding(log: Dataset) -> Check:
    if log.has_propensities and log.column("terminated").all():
        return Check(
            "confounding", True, "with one step, the logged probabilities allow for all that the logger saw"
        )
    if log.scattered:
        return Check("confounding", False, SCATTERED)
    if len(log.rows) < FEWEST_ROWS:
        return Check("confounding", None, f"it needs {FEWEST_ROWS} rows")
    cause = hidden_cause(log)
    return Check(
        "confounding", not cause, cause or "neither unused columns nor earlier rows predict the action"
    )


def assess(
    policy: Any,
    data: str | Path,
    *,
    action: Names = (),
    probabilities: Names = (),
    propensity: Names = (),
    run: int | None = None,
    best: bool = False,
    stochastic: bool = False,
    discount: float = 0.99,
    **overrides: Any,
) -> Assessment:
    """See `deeprl.assess`."""
    if not 0 <= discount <= 1:
        raise UserError("the discount must be between 0 and 1")
    if not isinstance(data, str | Path):
        raise UserError("data must be the path of a log: write a data frame to a Parquet file first")
    columns = {"action": action, "probabilities": probabilities, "propensity": propensity}
    found = _candidate(policy, {kind: x for kind, x in columns.items() if x}, run, best, stochastic)
    log = _read(found, Path(data), {key.replace("__", "."): value for key, value in overrides.items()})
    return _assessed(found, log, discount)


def _assessed(policy: Candidate, log: Dataset, discount: float) -> Assessment:
    with torch_defaults():
        chosen = policy.choose(log)
        checks, trained_on = [_confounding(log)], np.zeros(len(log.rows), bool)
        if policy.trained_on is not None:
            if (rows := policy.trained_on(log)) is None:
                checks.append(Check("held-out rows", False, trained_rows.UNRECORDED))
            else:
                log.split_where_changing(trained_on := rows)
        if trained_on.all() or log.episode[-1] == 0:
            raise UserError(
                "the log has no episodes to spare: give a longer log, or train with env.holdout above 0"
            )
        verdict = off_policy.evaluate(log, chosen, discount, trained_on, checks)
    notes = [MODELLED] * (not log.has_propensities) + [SMOOTHED] * (chosen.log_prob is None)
    return Assessment(
        asdict(verdict),
        policy=policy.name,
        columns=log.notes,
        discount=discount,
        horizon=int(off_policy.remaining_steps(log).max()),
        episodes=len(np.unique(log.episode[~trained_on])),
        rows=int((~trained_on).sum()),
        notes=notes + [UNSEEN] * (policy.trained_on is None),
    )
