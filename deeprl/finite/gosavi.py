"""Gosavi's examples with two states and two actions."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from deeprl.finite.mdp import MDP
from deeprl.finite.problems import Problem

_P = [[[0.7, 0.3], [0.4, 0.6]], [[0.9, 0.1], [0.2, 0.8]]]


def gosavi(discount: float = 0.8) -> Problem:
    """The paper's example (section 4), with this `discount` for each step.

    Off-policy learners get uniform policies and one-hot features.
    """
    rewards = [[[16, 5], [75, 120]], [[80, 10], [6, 1]]]
    mdp = MDP.from_arrays(_P, rewards, discount).named(["1", "2"], ["1", "2"])
    return Problem(mdp, mdp.uniform_policy, mdp.uniform_policy, np.ones(2), lambda seed: np.eye(2))


def gosavi_smdp(average: bool = True, rate: Annotated[float, Meta(gt=0)] = 0.01) -> MDP:
    """The same transitions with sojourn times t. If not `average`, the discount is exp(−rate·t)."""
    rewards = [[[6, -5], [7, 12]], [[10, 17], [-14, 13]]]
    times = [[[1, 5], [120, 60]], [[50, 75], [7, 2]]]
    discount = None if average else float(np.exp(-rate))
    return MDP.from_arrays(_P, rewards, discount, times, average=average).named(["1", "2"], ["1", "2"])
