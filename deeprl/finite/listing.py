"""Policies and values in the user's own names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deeprl.errors import UserError
from deeprl.finite.improvement import Solution, evaluate
from deeprl.finite.mdp import MDP
from deeprl.text import aligned, write_csv

SHOWN_STATES = 20  # the most visited, of those with a choice
TERMINAL, MIXED = -1, -2  # in place of an action's number


def action_names(names: Sequence[str], policy: ArrayLike) -> list[str]:
    """The name of each action in `policy`."""
    return np.array([*names, "(mixed)", "(terminal)"], object)[np.asarray(policy)].tolist()


def excerpt(header: Sequence[str], shown: Sequence[Sequence[Any]], total: int, path: Path | None) -> str:
    """Some of a table's `total` rows as text. `path` is where all of them are, if anywhere."""
    text = aligned([header, *([x if isinstance(x, str) else f"{x:.7g}" for x in row] for row in shown)])
    if total > len(shown):
        rest = f"{total - len(shown):,} more {'states' if header[0] == 'state' else 'rows'}"
        text += f"\n... and {rest}" + (f", in {path}" if path else " (--out saves them)")
    return text


def describe_run(mdp: MDP, best: Solution, run: dict[str, Any], directory: Path) -> str:
    """A run's policy and values beside the `best` ones, as text.

    `run` is its entry in the summary. Every state is written to `policy.csv` in `directory`.
    """
    try:
        earned = evaluate(mdp, np.array(run["policy"]), best.values)[0]
    except UserError:  # it has no value under the criterion
        earned = np.full(mdp.states, np.nan)
    columns = {
        "action": action_names(mdp.action_names, run["policy"]),
        "optimal_action": action_names(mdp.action_names, best.policy),
        "value": run["values"],
        "optimal_value": (mdp.sign * best.values + 0.0).tolist(),
        "visits": run["visits"],
        "earned_value": (mdp.sign * earned + 0.0).tolist(),
    }
    decisions = np.array(run["visits"]) * (mdp.available.sum(1) > 1)
    shown = sorted(np.argsort(-decisions, kind="stable")[:SHOWN_STATES].tolist())
    header, rows = ["state", *columns], list(zip(mdp.state_names, *columns.values()))
    write_csv(path := directory / "policy.csv", header, rows)
    return f"The policy of seed {run['seed']}:\n{excerpt(header, [rows[s] for s in shown], len(rows), path)}"
