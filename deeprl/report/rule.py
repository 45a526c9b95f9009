"""What a trained actor's rule is, in words and in a picture."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from deeprl.envs.encoding import Encoding
from deeprl.errors import UserError
from deeprl.runs import saved
from deeprl.runs.saved_agent import SavedAgent
from deeprl.text import aligned, write_csv

SHOWN_TERMS, SHOWN_OUTPUTS, MOST_POINTS = 30, 6, 20_000


def _meaning(agent: SavedAgent, outputs: list[str]) -> str:
    if not agent.codec.discrete:
        return "Each action is the middle of its range, plus half the range times the tanh of this sum"
    labels = agent.encoding.actions if agent.encoding else None
    first = labels[0] if labels else getattr(agent.codec, "start", 0)
    if len(outputs) == 1:
        return f"Choose {outputs[0]} where this sum is above 0, and otherwise {first}"
    return f"Choose the available action with the highest sum; that of {first} is 0"


def _table(agent: SavedAgent, choices: ndarray | None) -> str:
    """Labels that never come with a choice are left out."""
    rule, idle = agent.rule(), set[str]()
    if choices is not None and agent.encoding:
        idle = {agent.encoding.flat_names[k] for k in agent.encoding.indicators if not choices[:, k].any()}
    terms = [term for term in next(iter(rule.values()), ()) if not idle & {*term.split(" * ")}]
    rows: list[list[Any]] = [[term, *(rule[output][term] for output in rule)] for term in terms]
    write_csv(path := agent.directory / "rule.csv", ["term", *rule], rows)
    shown = [["term", *rule], *([term, *(f"{x:.5g}" for x in rest)] for term, *rest in rows[:SHOWN_TERMS])]
    table = aligned([row[: 1 + SHOWN_OUTPUTS] for row in shown])
    return f"{_meaning(agent, [*rule])}:\n{table}\nThe whole rule is in {path}"


def _draw(agent: SavedAgent, names: Encoding, pair: list[str], choices: ndarray, path: Path) -> None:
    """The greedy action at each pair of values that comes with a choice."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    choices = choices[:: 1 + len(choices) // (50 * MOST_POINTS)]
    points = names.coded(choices[:, : agent.codec.size])[:, [*map(names.columns.index, pair)]]
    kept = np.unique(points, axis=0, return_index=True)[1]
    kept = kept[:: 1 + len(kept) // MOST_POINTS]
    actions = agent.policy.greedy(choices[None, kept])[0]
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes, (x, y) = figure.subplots(), points[kept].T
    size = float(np.clip(300 / max(len(np.unique(x)), len(np.unique(y))), 3.5, 25)) ** 2
    style: dict[str, Any] = {"marker": "s", "s": size, "linewidths": 0}
    if agent.codec.discrete:
        for k, action in enumerate(np.unique(actions).astype(int)):
            at, label = actions[:, 0] == action, names.actions[action] if names.actions else action
            axes.scatter(x[at], y[at], color=colormaps["tab10"](k % 10), label=f" {label}", **style)
        for text in figure.legend(loc="outside right center", frameon=False).get_texts():
            text.set_parse_math(False)
    else:
        first = agent.codec.to_env(actions).reshape(len(x), -1)[:, 0]
        figure.colorbar(axes.scatter(x, y, c=first, **style), label="action_0")
    for axis, name, values in zip((axes.xaxis, axes.yaxis), pair, (x, y)):
        axis.set_label_text(name, parse_math=False)
        if name in names.categories:
            ticks = np.unique(values).astype(int)
            axis.set_ticks(ticks, [str(names.categories[name][k]) for k in ticks], parse_math=False)
    figure.savefig(path, dpi=110)


def describe(choices: ndarray | None, number: int, run: dict[str, Any], directory: Path) -> str:
    """`choices` are flat observations at which there is a choice, if some are known."""
    agent, lines = saved.load(directory, number), []
    assert isinstance(agent, SavedAgent)
    with suppress(UserError):  # it is not linear
        lines.append(f"The rule of seed {run['seed']}. {_table(agent, choices)}")
    if choices is not None and (names := agent.encoding):
        terms = getattr(agent.policy.actor, "terms", None)
        used = {k for term in terms.terms for k in term} if terms else {*range(agent.codec.size)}
        pair = [name for name, places in names.places.items() if used & {*places}]
        if len(pair) == 2:
            pair.sort(key=lambda name: name in names.categories)
            _draw(agent, names, pair, choices, path := directory / "rule.png")
            lines.append(f"The actions of seed {run['seed']} are drawn in {path}")
    return "\n".join(lines)
