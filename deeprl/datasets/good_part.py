"""The part of a log that a better logger wrote, if there is one."""

import numpy as np
from numpy import ndarray

from deeprl.datasets.behavior_fit import BehaviorFit
from deeprl.evaluation.estimators import returns_to_go

TOP, FEWEST_ROWS, UPDATES = 0.1, 500, 600
LEAST_GAIN = 0.2  # in the log-likelihood of one action value
LEAST_LEAD = 1.0  # of the part's mean score over the rest's, in deviations of a score within either
EPISODES = 1000  # that are scored together, to spare memory
FOCUS = 0.9  # of the draws


def _episode_means(values: ndarray, first: ndarray) -> ndarray:
    """For each row, the mean over its episode."""
    lengths = np.diff(starts := np.flatnonzero(first), append=len(first))
    return (np.add.reduceat(values, starts) / lengths).astype(np.float32).repeat(lengths)


def episode_scores(fields: dict[str, ndarray], discount: float) -> ndarray:
    """For each row, its episode's mean return from a step on. A cut episode counts as going on alike."""
    columns, discount = (
        [fields[name][:, 0] for name in ("reward", "first", "last", "terminated")],
        min(discount, 0.999),
    )
    scores, seams = [], np.flatnonzero(columns[1])[EPISODES::EPISODES]
    for reward, first, last, terminated in zip(*(np.split(column, seams) for column in columns)):
        seen = returns_to_go(1 - discount * (1 - terminated), carry := discount * (1 - last))
        scores.append(_episode_means(returns_to_go(reward, carry) / seen, first))
    return np.concatenate(scores)


def best_rows(scores: ndarray, share: float) -> ndarray:
    """Whether each row is among the best episodes, which hold this share of the rows."""
    return scores >= np.quantile(scores, 1 - share, method="higher")


def good_part(fit: BehaviorFit, scores: ndarray, first: ndarray) -> ndarray | None:
    """Whether each row belongs to it.

    Luck also makes episodes good. So the best ones count only if a model of their actions alone predicts
    them clearly better than one of the whole log does. The part is then every episode that it predicts so.
    """
    top, tested = best_rows(scores, TOP), np.resize([True, *[False] * 4], len(scores))
    if top.sum() < FEWEST_ROWS or top.mean() > 0.9:
        return None
    of_top, of_all = (
        fit.log_prob(fit.single(np.flatnonzero(rows & ~tested), UPDATES))[0, :-1, 0].numpy()
        for rows in (top, np.ones_like(top))
    )
    gain = (of_top - of_all).clip(-10, 10) / fit.action.shape[-1]
    if (least := gain[top & tested].mean()) < LEAST_GAIN:
        return None
    good = _episode_means(gain, first) > least / 2
    if not 0 < good.mean() < FOCUS:
        return None
    spread = np.sqrt((scores[good].var() + scores[~good].var()) / 2)
    return good if scores[good].mean() - scores[~good].mean() > LEAST_LEAD * spread else None


def draws(good: ndarray) -> ndarray:
    """Row numbers, of which the `good` rows make up `FOCUS`. The others still show what goes wrong."""
    edges = np.where(good, FOCUS / good.sum(), (1 - FOCUS) / (~good).sum()).cumsum()
    count = max(len(good), 1_000_000)
    return edges.searchsorted((np.arange(count) + 0.5) / count * edges[-1])
