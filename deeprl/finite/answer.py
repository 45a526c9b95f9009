"""What `solve` finds, in the user's own sign and names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from deeprl.finite import by_state, chains, listing, optimal
from deeprl.finite.horizon import backward_induction, policy_values
from deeprl.finite.mdp import MDP
from deeprl.finite.terminals import goal_states, listed
from deeprl.text import write_csv

METHODS = {"policy": optimal.policy_iteration, "value": optimal.value_iteration}
SHOWN_ROWS = 100


@dataclass(frozen=True, eq=False)
class Earnings:
    """A policy and what it earns. Costs stay costs. Under a horizon, arrays lead with the period.

    Attributes:
        policy: (S,) the numbers of its actions: −1 in a terminal state, and −2 where it mixes several.
        values: (S,) expected totals or, under the average criterion, the bias.
        gains: (S,) reward per unit of time under the average criterion, and otherwise None.
        objective: the expected value at the start, or the expected gain.
    """

    policy: ndarray
    values: ndarray
    gains: ndarray | None
    objective: float


@dataclass(frozen=True, eq=False)
class Answer(Earnings):
    """The optimum. Printing it gives what the command prints.

    Attributes:
        states, actions: their names, in the order of their numbers.
        given: what the policy that the user gave earns, if there was one.
        residual: the largest error in Bellman's equation.
        notes, summary: the sentences above and below the table.
    """

    states: Sequence[str] = field(repr=False)
    actions: Sequence[str] = field(repr=False)
    given: Earnings | None
    residual: float
    notes: list[str]
    summary: list[str] = field(repr=False)

    def _columns(self) -> dict[str, ndarray]:
        columns = {"action": self.policy, "value": self.values}
        if self.gains is not None and (self.given or optimal.gains_differ(self.gains)):
            columns["gain"] = self.gains
        if self.given:
            columns |= {"given_action": self.given.policy, "given_value": self.given.values}
            if self.given.gains is not None:
                columns["given_gain"] = self.given.gains
        return columns

    def _rows(self) -> Iterator[Sequence[Any]]:
        """The header, then a row for each period and state."""
        columns, timed = self._columns(), self.values.ndim == 2
        yield ["period"] * timed + ["state", *columns]
        for period, arrays in enumerate(zip(*map(np.atleast_2d, columns.values())), 1):
            cells = [
                listing.action_names(self.actions, x) if name.endswith("action") else x.tolist()
                for name, x in zip(columns, arrays)
            ]
            yield from zip(*[[period] * len(self.states)] * timed, self.states, *cells)

    def save(self, path: str | Path) -> None:
        """Write every row to a CSV file, which `policy` can read back."""
        rows = self._rows()
        write_csv(Path(path), next(rows), rows)

    def text(self, saved: Path | None = None) -> str:
        """The first rows. `saved` is where all of them are, if anywhere."""
        header, *rows = islice(self._rows(), SHOWN_ROWS + 1)
        table = listing.excerpt(header, rows, self.values.size, saved)
        return "\n".join([*self.notes, table, *self.summary])

    def __str__(self) -> str:
        return self.text()


def _earnings(mdp: MDP, policy: ndarray, values: ndarray, gains: ndarray | None) -> Earnings:
    with np.errstate(invalid="ignore"):  # ∞ − ∞ has no value
        objective = mdp.at_start(np.atleast_2d(values)[0] if gains is None else gains)
    signed = None if gains is None else mdp.sign * gains + 0.0
    return Earnings(policy, mdp.sign * values + 0.0, signed, mdp.sign * objective + 0.0)


def _evaluated(mdp: MDP, policy: ndarray, horizon: int | None, final: ndarray) -> Earnings:
    """`policy` is as `by_state.given_policy` returns it."""
    actions = np.select(
        [policy.max(2) == 0, policy.max(2) < 1], [listing.TERMINAL, listing.MIXED], policy.argmax(2)
    )
    if horizon:
        values = policy_values(mdp, np.broadcast_to(policy, (horizon, *policy.shape[1:])), final)
        return _earnings(mdp, np.broadcast_to(actions, values.shape), values, None)
    if mdp.average:
        return _earnings(mdp, actions[0], *chains.bias_and_gain(mdp, policy[0]))
    return _earnings(mdp, actions[0], chains.totals(mdp, policy[0]), None)


def _summary(mdp: MDP, best: Earnings, given: Earnings | None, has_start: bool) -> list[str]:
    lines = []
    if best.gains is not None:
        gains = best.gains[~mdp.terminal]
        gain = (
            f"from {gains.min():.7g} to {gains.max():.7g}"
            if optimal.gains_differ(gains)
            else f"{gains[0]:.7g}"
        )
        values = "the bias" if mdp.terminal.any() else "relative to the first state's"
        lines.append(f"Gain {gain} per unit of time; values are {values}")
    if has_start or given:
        where = "from the start" if has_start else "from a uniformly drawn state"
        line = f"{'Gain' if mdp.average else 'Value'} {where}: {best.objective:.7g}"
        lines.append(f"{line} at best, and {given.objective:.7g} under the given policy" if given else line)
    return lines


def answer(
    mdp: MDP,
    method: str,
    horizon: int | None,
    goals: Sequence[str],
    start: Any,
    policy: Any,
    final_values: Any,
) -> Answer:
    """Solve `mdp`, whose start is already set. The other arguments are those of `deeprl.solve`."""
    if goals:
        mdp = mdp.with_goal(goal_states(mdp, goals))
        if start is None:
            mdp = replace(mdp, start=~mdp.terminal / (~mdp.terminal).sum())
    final = np.zeros(mdp.states) if final_values is None else by_state.final_values(mdp, final_values)
    given = (
        None
        if policy is None
        else _evaluated(mdp, by_state.given_policy(mdp, policy, horizon), horizon, final)
    )
    notes = list(mdp.notes)
    if horizon:
        found, how = (
            backward_induction(mdp, horizon, final),
            f"Exact, by backward induction over {horizon:,} periods",
        )
    else:
        found = METHODS[method](mdp)
        how = f"Bellman residual {found.residual:.1e}, after {found.iterations} iterations"
        how += f" of {method} iteration"
        if dead := [mdp.state_names[s] for s in np.flatnonzero(np.isinf(found.values)).tolist()]:
            notes.append(f"States from which every policy risks a dead end: {listed(dead)}.")
    best = _earnings(mdp, found.policy, found.values, found.gains)
    return Answer(
        **vars(best),
        states=mdp.state_names,
        actions=mdp.action_names,
        given=given,
        residual=found.residual,
        notes=notes,
        summary=[*_summary(mdp, best, given, start is not None), how],
    )
