"""Statistics over tasks and seeds, as Agarwal et al. (2021) recommend them.

`Scores` hold one array for each task, with its runs on the last axis. Every task counts equally,
however many runs it has.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy import ndarray

Scores = Sequence[ndarray]
RESAMPLES = 2000


def mean(scores: Scores) -> ndarray:
    return np.mean([x.mean(-1) for x in scores], 0)


def interquartile_mean(scores: Scores) -> ndarray:
    """The mean of all runs but the lowest and the highest quarter, each rounded down to whole runs."""
    pooled = np.concatenate(scores, -1)
    weights = np.concatenate([np.full(x.shape[-1], 1 / (len(scores) * x.shape[-1])) for x in scores])
    order, cut = pooled.argsort(-1), len(weights) // 4 / len(weights)
    kept = np.diff(weights[order].cumsum(-1).clip(cut, 1 - cut), prepend=cut).round(14)
    return (kept * np.take_along_axis(pooled, order, -1)).sum(-1) / kept.sum(-1)


def profile(scores: Scores, thresholds: ndarray) -> ndarray:
    """The share of runs that score above each threshold, on a new last axis."""
    return mean([x[..., None, :] > thresholds[:, None] for x in scores])


def _wins(x: ndarray, y: ndarray) -> ndarray:
    """The share of pairs in which x is above y. In a stable sort, each x follows just those y."""
    is_x = np.concatenate([x, y], -1).argsort(-1, kind="stable") < x.shape[-1]
    return (is_x * (~is_x).cumsum(-1)).sum(-1) / (x.shape[-1] * y.shape[-1])


def improvement(first: Scores, second: Scores) -> ndarray:
    """The chance that a run of the first beats one of the second on a random task. A tie counts half."""
    return np.mean([(1 + _wins(x, y) - _wins(y, x)) / 2 for x, y in zip(first, second)], 0)


def with_interval(statistic: Callable[..., ndarray], *samples: Scores) -> ndarray:
    """The statistic and the two ends of its 95% interval, from resampling the runs of each task apart."""
    rng, values = np.random.default_rng(0), []
    for _ in range(RESAMPLES // 100):  # in parts, to bound the memory
        resampled = ([x[rng.integers(len(x), size=(100, len(x)))] for x in scores] for scores in samples)
        values.append(statistic(*resampled))
    return np.array([statistic(*samples), *np.percentile(np.concatenate(values), [2.5, 97.5], axis=0)])


def bootstrap(values: ndarray, statistic: Callable[[Scores], ndarray] = mean) -> tuple[float, float, float]:
    """`with_interval` for one task."""
    value, low, high = with_interval(statistic, [values]).tolist()
    return value, low, high
