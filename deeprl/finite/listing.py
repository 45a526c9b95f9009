"""Policies and values in the user's own names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deeprl.errors import UserError
from deeprl.finite.mdp import MDP
from deeprl.finite.optimal import Solution, evaluate
from deeprl.text import aligned, write_csv

SHOWN_STATES = 20  # the most visited, of those with a choice


def action_names(mdp: MDP, policy: Sequence[int]) -> list[str]:
    """The name of each action in `policy`, where −1 marks a terminal state."""
    return [mdp.action_names[action] if action >= 0 else "(terminal)" for action in policy]


def listing(mdp: MDP, columns: dict[str, Sequence[Any]], path: Path | None, shown: Sequence[int]) -> str:
    """The `shown` states as text. All of them are written to `path`.

    `columns` maps each heading to one entry a state.
    """
    header, rows = ["state", *columns], list(zip(mdp.state_names, *columns.values()))
    if path is not None:
        write_csv(path, header, rows)
    text = aligned(
        [
            header,
            *([x if isinstance(x, str) else f"{x:.7g}" for x in row] for row in map(rows.__getitem__, shown)),
        ]
    )
    if len(rows) > len(shown):
        text += f"\n... and {len(rows) - len(shown):,} more states" + (
            f", in {path}" if path else " (--out saves them)"
        )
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
        "action": action_names(mdp, run["policy"]),
        "optimal_action": action_names(mdp, best.policy.tolist()),
        "value": run["values"],
        "optimal_value": (mdp.sign * best.values + 0.0).tolist(),
        "visits": run["visits"],
        "earned_value": (mdp.sign * earned + 0.0).tolist(),
    }
    decisions = np.array(run["visits"]) * (mdp.available.sum(1) > 1)
    shown = sorted(np.argsort(-decisions, kind="stable")[:SHOWN_STATES].tolist())
    return f"The policy of seed {run['seed']}:\n{listing(mdp, columns, directory / 'policy.csv', shown)}"
