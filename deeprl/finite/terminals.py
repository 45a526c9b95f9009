"""States that have no row of their own: endings, or slips of the keyboard."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import filter as matching
from typing import Any

import numpy as np

from deeprl.errors import UserError
from deeprl.finite.mdp import MDP

MIN_LETTERS = 3  # shorter names, such as A and G, differ by one letter on purpose
SHOWN = 50
_NUMBER = re.compile(r"-?\d+")


def _one_slip_apart(names: set[str]) -> Iterator[tuple[str, str]]:
    """Pairs in which one character was dropped, changed or swapped with the next. The longer comes first."""
    remaining, k = sorted(names), 0
    while remaining := [name for name in remaining if len(name) > k]:
        first_with: dict[str, str] = {}
        for name in remaining:
            rest = name[:k] + name[k + 1 :]
            swapped = rest[: k + 1] + name[k] + rest[k + 1 :]
            for other in (rest, swapped, first_with.setdefault(rest, name)):
                if other in names and other != name:
                    yield name, other
        k += 1


def _sharing_a_half(doubted: set[str], names: list[str]) -> list[str]:
    """One slip leaves the first or the last half of a name as it was, which rules out most `names`."""
    halves = defaultdict(list)
    for name in doubted:
        halves[(len(name) - 1) // 2].append(name)
    found: set[str] = set()
    for size, alike in halves.items():
        heads, tails = {name[:size] for name in alike}, {name[-size:] for name in alike}
        found.update(name for name in names if name[:size] in heads or name[-size:] in tails)
    return [name for name in names if name in found]


def _near_misses(suspects: Sequence[str], names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """A suspect, and another of `names` that has the same numbers in it and nearly the same letters."""
    doubted = {name.lower() for name in suspects if sum(map(str.isalpha, name)) >= MIN_LETTERS - 1}
    if not doubted:
        return
    spelling = {name.lower(): name for name in names}
    groups = defaultdict(set)
    for name in _sharing_a_half(doubted, list(spelling)):
        groups[tuple(_NUMBER.findall(name))].add(name)
    for group in groups.values():
        if len(group) > 1 and not doubted.isdisjoint(group):
            for longer, other in _one_slip_apart(group):
                suspect, meant = (other, longer) if other in doubted else (longer, other)
                if suspect in doubted and sum(map(str.isalpha, longer)) >= MIN_LETTERS:
                    yield spelling[suspect], spelling[meant]


def as_names(given: Any) -> list[str]:
    """No state, one state or several, as a list of names."""
    return [] if given is None else [str(name) for name in ([given] if np.isscalar(given) else given)]


def listed(names: Sequence[str]) -> str:
    """The first of these names, and a count of the rest."""
    return ", ".join(map(repr, names[:SHOWN])) + f" and {len(names) - SHOWN:,} more" * (len(names) > SHOWN)


def goal_states(mdp: MDP, goals: Sequence[str]) -> np.ndarray:
    """(S,): the states that have these names, or match them as patterns."""
    known, found = set(mdp.state_names), set[str]()
    for name in goals:
        if not (matches := [name] if name in known else matching(mdp.state_names, name)):
            raise UserError(f"the goal {name!r} matches no state")
        found.update(matches)
    goal = np.array([name in found for name in mdp.state_names])
    if (goal | mdp.terminal).all():
        raise UserError("every state that has an action is a goal, which leaves nothing to solve")
    return goal


def terminal_notes(mdp: MDP, declared: Sequence[str]) -> list[str]:
    """Name the terminal states of `mdp`, and refuse one that looks like a slip unless it is `declared`.

    A declared name that is no state's own is a pattern, such as `end_*`.
    """
    ends = [mdp.state_names[state] for state in np.flatnonzero(mdp.terminal).tolist()]
    known, meant = set(ends), set()
    for name in declared:
        found = [name] if name in known else [] if name in mdp.state_names else matching(ends, name)
        if not found:
            why = "has transitions of its own" if name in mdp.state_names else "matches no terminal state"
            raise UserError(f"{name!r} is declared terminal, but {why}: correct the declaration or the file")
        meant.update(found)
    undeclared = [name for name in ends if name not in meant]
    for name, other in _near_misses(undeclared, mdp.state_names):
        raise UserError(
            f"state {name!r} has no row of its own, and is spelled nearly as {other!r} is: correct it, "
            f"or declare it terminal with --terminal {name!r} (in training, env.terminal=[{name!r}])"
        )
    if not ends:
        return []
    shown = [*undeclared, *(name for name in ends if name in meant)]
    return [f"Terminal states, which have no row of their own: {listed(shown)}."]
