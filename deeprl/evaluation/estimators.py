"""Off-policy estimates of one quantity, with intervals.

The quantity is the excursion objective up to the episode's end: from a logged state, drawn
uniformly over logged steps, follow the policy for the steps that remain, and discount the rewards.
With episodes of one step, that is the mean reward, and these are the usual estimators for bandits.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from deeprl import rules

RESAMPLES, MOST_BLOCKS = 2000, 2000
MIN_EFFECTIVE_ROWS = 30
UNSEEN = 3.7  # events that a sample with none may be expected to hold, at the end of a 95% interval
DIRECT, ROBUST, LOGGER = "direct", "doubly robust", "logging policy"
NORMALISED = "self-normalised importance sampling"


class Steps(NamedTuple):
    """Logged steps in order of episode, one entry each. `discount` is 0 on an episode's last."""

    episode: ndarray
    reward: ndarray
    discount: ndarray
    interest: ndarray
    rho: ndarray

    def returns(self) -> ndarray:
        return returns_to_go(self.reward, self.discount)


class Fit(NamedTuple):
    """Predictions for those steps, (fits, N), from independent fits on other episodes."""

    v: ndarray
    q: ndarray
    next_v: ndarray
    m: ndarray


@dataclass
class Estimate:
    """The interval's ends are None where the data supports none."""

    value: float | None
    low: float | None
    high: float | None
    effective_rows: float


@dataclass
class Resampled:
    """An estimate, and its value in each resample. Outcomes too rare to be sampled add `unseen` error."""

    value: float
    draws: ndarray
    effective_rows: float
    unseen: tuple[float, float] = (0.0, 0.0)  # below and above

    def __sub__(self, other: "Resampled") -> "Resampled":
        return replace(self, value=self.value - other.value, draws=self.draws - other.draws)

    @property
    def low(self) -> float:
        return self.value - float(np.hypot(self.value - np.percentile(self.draws, 2.5), self.unseen[0]))

    @property
    def high(self) -> float:
        return self.value + float(np.hypot(np.percentile(self.draws, 97.5) - self.value, self.unseen[1]))

    def reported(self, with_interval: bool) -> Estimate:
        low, high = (self.low, self.high) if with_interval else (None, None)
        return Estimate(self.value if np.isfinite(self.value) else None, low, high, self.effective_rows)


def returns_to_go(reward: ndarray, carry: ndarray) -> ndarray:
    """G_t = reward_t + carry_t G_t+1, by doubling the span that each entry covers."""
    total, carry, span = reward.astype(float), carry.astype(float), 1
    while carry[:-span].any():
        total[:-span] += carry[:-span] * total[span:]
        carry[:-span] = carry[:-span] * carry[span:]
        span *= 2
    return total


def effective(weights: ndarray) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / max(np.square(weights).sum(), 1e-300))


def _unseen(weight: float, deviations: ndarray) -> tuple[float, float]:
    """How far a few of the most extreme `deviations`, each with this `weight` in a mean, would move it."""
    share = UNSEEN * weight
    return share * max(-deviations.min(), 0), share * max(deviations.max(), 0)


@lru_cache(1)
def _counts(blocks: int) -> ndarray:
    """How often each resample holds each block."""
    draws = np.random.default_rng(0).integers(blocks, size=(RESAMPLES, blocks))
    return np.array([np.bincount(row, minlength=blocks) for row in draws], float)


class Bootstrap:
    """Resamples whole episodes, and one of the fits, so that intervals cover both kinds of error."""

    def __init__(self, episode: ndarray) -> None:
        self.first = np.diff(episode, prepend=-1) != 0
        starts = np.flatnonzero(self.first)
        self.starts = starts[:: 1 + len(starts) // MOST_BLOCKS]  # many short episodes go in blocks
        self.sizes, self.counts = np.diff(self.starts, append=len(episode)), _counts(len(self.starts))

    def mean(self, terms: ndarray, weights: ndarray, deviations: ndarray | None = None) -> Resampled:
        sums = np.add.reduceat(np.atleast_2d(terms), self.starts, axis=1, dtype=float)
        totals = (self.counts @ sums.T)[np.arange(RESAMPLES), np.arange(RESAMPLES) % len(sums)]
        typical = np.square(weights).mean() / max(weights.sum(), 1e-300)
        unseen = (0.0, 0.0) if deviations is None else _unseen(typical, deviations)
        return Resampled(float(terms.mean()), totals / (self.counts @ self.sizes), effective(weights), unseen)

    def self_normalised(self, steps: Steps, returns: ndarray) -> Resampled:
        """Σ W G / Σ W among the rows of each step number, where W is the product of ρ to the episode's end.

        Its effective sample size is the harmonic mean of theirs, so that the first steps' weights count.
        """
        last, rows = np.roll(self.first, -1), np.arange(len(self.first))
        step = rows - np.maximum.accumulate(rows * self.first)
        with np.errstate(over="ignore", invalid="ignore"):
            weight = steps.interest * returns_to_go(steps.rho * last, steps.rho * ~last)
        total, count = np.bincount(step, weight), np.bincount(step)
        if not total.sum() < 1e150 or count @ (total == 0) > 0.05 * len(
            step
        ):  # no episode follows the policy
            return Resampled(np.nan, np.zeros(RESAMPLES), 0.0)
        blocks, length = len(self.sizes), step.max() + 1
        cell = np.repeat(np.arange(blocks), self.sizes) * length + step
        columns = (np.ones(len(step)), steps.interest, weight, weight * returns)
        sums = [np.bincount(cell, x, blocks * length).reshape(blocks, length) for x in columns]

        def estimate(counts: ndarray) -> ndarray:
            held, interest, total, weighted = (counts @ x for x in sums)
            means = np.divide(weighted, total, out=np.zeros_like(total), where=total > 0)
            return (interest * means).sum(1) / np.maximum((held * (total > 0)).sum(1), 1)

        value = float(estimate(np.ones((1, blocks)))[0])
        sizes = total**2 / np.maximum(np.bincount(step, weight**2), 1e-300)
        size = float(len(step) / (count / np.maximum(sizes, 1)).sum())
        return Resampled(
            value, estimate(self.counts), size, _unseen(1 / size, steps.interest * returns - value)
        )


def estimate(steps: Steps, fit: Fit) -> dict[str, Resampled]:
    """Each estimator's result, and the logging policy's own value."""
    bootstrap, weight, i = Bootstrap(steps.episode), fit.m * steps.rho, steps.interest
    error, returns = rules.td_error(steps.reward, steps.discount, fit.next_v, fit.q), steps.returns()
    weighted = "importance sampling" if bootstrap.first.all() else "emphasis-weighted"  # m is then i
    return {
        DIRECT: bootstrap.mean(i * fit.v, i),
        weighted: bootstrap.mean(weight * steps.reward, weight.mean(0), steps.reward - steps.reward.mean()),
        NORMALISED: bootstrap.self_normalised(steps, returns),
        ROBUST: bootstrap.mean(i * fit.v + weight * error, weight.mean(0), error.mean(0)),
        LOGGER: bootstrap.mean(i * returns, i),
    }
