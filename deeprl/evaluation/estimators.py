"""Off-policy estimates of one quantity, with intervals, and the verdict that they support.

The quantity is the excursion objective up to the episode's end: from a logged state, drawn
uniformly over logged steps, follow the policy for the steps that remain, and discount the rewards.
"""

from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from deeprl import rules

RESAMPLES = 2000
MIN_EPISODES, MIN_EFFECTIVE_ROWS = 8, 30
MARGIN = 0.02  # of the logger's value, or of its spread over states if that is larger
CANNOT_TELL = "the data cannot tell"


class Steps(NamedTuple):
    """Logged steps in order of episode, one entry each. `discount` is 0 on an episode's last."""

    episode: ndarray
    reward: ndarray
    discount: ndarray
    interest: ndarray
    rho: ndarray


class Fit(NamedTuple):
    """Predictions for those steps, (fits, N), from independent fits on other episodes."""

    v: ndarray
    q: ndarray
    next_v: ndarray
    m: ndarray


@dataclass
class Estimate:
    value: float
    low: float
    high: float
    effective_rows: float


@dataclass
class Assessment:
    estimates: dict[str, Estimate]
    difference: Estimate  # doubly robust, less the logger's
    verdict: str
    reason: str


def returns_to_go(reward: ndarray, carry: ndarray) -> ndarray:
    """G_t = reward_t + carry_t G_t+1, by doubling the span that each entry covers."""
    total, carry, span = reward.astype(float), carry.astype(float), 1
    while carry[:-span].any():
        total[:-span] += carry[:-span] * total[span:]
        carry[:-span] = carry[:-span] * carry[span:]
        span *= 2
    return total


def _effective(weights: ndarray) -> float:
    return float(weights.sum() ** 2 / max(np.square(weights).sum(), 1e-300))


class _Bootstrap:
    """Resamples whole episodes, and one of the fits, so that intervals cover both kinds of error."""

    def __init__(self, episode: ndarray) -> None:
        self.starts = np.flatnonzero(np.diff(episode, prepend=-1))
        self.starts = self.starts[:: 1 + len(self.starts) // 5000]  # many short episodes go in blocks
        count = len(self.starts)
        self.counts = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
        self.rows = self.counts @ np.diff(self.starts, append=len(episode))

    def __call__(self, terms: ndarray, weights: ndarray) -> Estimate:
        sums = np.add.reduceat(np.atleast_2d(terms), self.starts, axis=1)
        means = (self.counts * sums[np.arange(RESAMPLES) % len(sums)]).sum(1) / self.rows
        low, high = np.percentile(means, [2.5, 97.5])
        return Estimate(float(terms.mean()), float(low), float(high), _effective(weights))


def _contradiction(gains: dict[str, Estimate], margin: float) -> str | None:
    """`gains` are the estimates less the logger's value."""
    usable = {name: gain for name, gain in gains.items() if gain.effective_rows >= MIN_EFFECTIVE_ROWS}
    usable |= {name: gains[name] for name in ("direct", "doubly robust")}
    for (name, high), (other, low) in permutations(usable.items(), 2):
        if high.low > margin and low.high < -margin:
            return f"the {name} estimate finds a gain, and the {other} one a loss"
    direct, robust = gains["direct"], gains["doubly robust"]
    gap = max(direct.low - robust.high, robust.low - direct.high)
    if gap > max(margin, min(abs(direct.value), abs(robust.value))):
        return "the direct and doubly robust ones lie further from each other than from the logger's value"
    return None


def assess(steps: Steps, fit: Fit) -> Assessment:
    interval, weight, i = _Bootstrap(steps.episode), fit.m * steps.rho, steps.interest
    robust = i * fit.v + weight * rules.td_error(steps.reward, steps.discount, fit.next_v, fit.q)
    logger = i * returns_to_go(steps.reward, steps.discount)
    estimates = {
        "direct": interval(i * fit.v, i),
        "emphasis-weighted": interval(weight * steps.reward, weight.mean(0)),
        "doubly robust": interval(robust, weight.mean(0)),
        "logging policy": interval(logger, i),
    }
    difference, direct = interval(robust - logger, weight.mean(0)), interval(i * fit.v - logger, i)
    weighted = interval(weight * steps.reward - logger, weight.mean(0))
    gains = {"direct": direct, "emphasis-weighted": weighted, "doubly robust": difference}
    margin = MARGIN * max(abs(logger.mean()), logger.std())
    verdict = CANNOT_TELL
    if len(interval.starts) < MIN_EPISODES:
        reason = f"{len(interval.starts)} held-out episodes are fewer than {MIN_EPISODES}"
    elif contradiction := _contradiction(gains, margin):
        reason = f"the estimates contradict each other: {contradiction}"
    elif difference.high < -margin and direct.high < 0:
        verdict, reason = "worse", "the interval of the difference lies below zero"
    elif not (difference.low > margin and direct.low > 0):
        reason = "the estimates do not set the two policies clearly apart"
    elif _effective(i * steps.rho) < MIN_EFFECTIVE_ROWS or steps.rho.mean() < 0.5:
        reason = "the log holds too few of the policy's actions to confirm a gain"
    else:
        verdict, reason = "better", "the interval of the difference lies above zero"
    return Assessment(estimates, difference, verdict, reason)
