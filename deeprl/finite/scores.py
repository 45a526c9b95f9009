"""Learned policies' exact scores on an MDP, beside the optimum's."""

import zlib
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from numpy import ndarray

from deeprl import settings
from deeprl.envs.building import call_with_options
from deeprl.errors import UserError
from deeprl.finite import optimal
from deeprl.finite.improvement import Solution, evaluate
from deeprl.finite.mdp import MDP
from deeprl.naming import resolve
from deeprl.runs import storage


def _require_learnable(mdp: MDP, best: Solution) -> None:
    """The learners keep finite values and one gain, so they take fewer problems than `solve` does."""
    for state in np.flatnonzero(np.isinf(best.values))[:1]:
        raise UserError(
            f"from state {mdp.state_names[state]!r} every policy risks a dead end, where rewards add up for "
            "ever: to learn, use a discount below 1"
        )
    if mdp.average and (mdp.ends.any() or optimal.gains_differ(best.gains)):
        raise UserError(
            "learning under the average criterion needs the same best gain from every state, and no terminal "
            "state: use a discount"
        )


def digests(mdp: MDP, *more: ndarray) -> tuple[str, int]:
    """Of all that an MDP's file holds, and `more`; and the checksum by which format 1 knew the file."""
    edges = (mdp.offsets, mdp.next_state, mdp.probability, mdp.reward)
    names = np.frombuffer(repr([mdp.state_names, mdp.action_names, mdp.sign]).encode(), np.uint8)
    checksum = zlib.crc32(b"".join(x.tobytes() for x in edges))
    return storage.digest(*edges, mdp.time, mdp.ends, names, *more), checksum


class Scores:
    """A score is the value at the start, or the gain. It is in the user's sign: costs stay costs."""

    def __init__(self, mdp: MDP, env: settings.Env) -> None:
        self.mdp, self.best = mdp, optimal.policy_iteration(mdp)
        _require_learnable(mdp, self.best)
        self.optimum = optimal.score(mdp, self.best.values, self.best.gain)
        self.baselines = (
            call_with_options(resolve(env.baselines, "env.baselines"), env) if env.baselines else {}
        )
        self.known: dict[bytes, float] = {}

    def _score(self, policy: ndarray) -> float:
        """NaN for a policy that has no value under the criterion, such as one that never terminates."""
        with suppress(UserError):
            return optimal.score(self.mdp, *evaluate(self.mdp, policy, self.best.values))
        return np.nan

    def _against_optimum(self, score: ndarray | float) -> dict:
        return {"eval/objective": self.mdp.sign * score, "eval/regret": np.maximum(self.optimum - score, 0)}

    @np.errstate(all="ignore")
    def of(self, policies: ndarray) -> dict[str, ndarray]:
        """Of (runs, S) actions."""
        keys = [policy.tobytes() for policy in policies]
        distinct = dict(zip(keys, policies))
        self.known = {
            key: self.known[key] if key in self.known else self._score(p) for key, p in distinct.items()
        }
        return self._against_optimum(np.array([self.known[key] for key in keys]))

    def references(self) -> dict[str, dict[str, float]]:
        policies: Mapping[str, ndarray] = {"random policy": self.mdp.uniform_policy, **self.baselines}
        scores = {name: self._score(policy) for name, policy in policies.items()} | {"optimum": self.optimum}
        return {
            name: {metric: float(x) for metric, x in self._against_optimum(score).items()}
            for name, score in scores.items()
            if np.isfinite(score)
        }
