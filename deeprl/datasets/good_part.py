"""The part of a log that a better logger wrote, if there is one."""

import numpy as np
from numpy import ndarray

from deeprl.datasets.behavior_fit import BehaviorFit
from deeprl.evaluation.estimators import returns_to_go

TOP, FEWEST_ROWS, UPDATES = 0.1, 500, 600
LEAST_GAIN = 0.2  # in the log-likelihood of one action value
LEAST_LEAD = 1.0  # of the part's mean score over the rest's, in deviations of a score within either
FOCUS = 0.9  # of the draws


def episode_scores(fields: dict[str, ndarray], episode: ndarray, discount: float) -> ndarray:
    """For each row, its episode's mean return from a step on. A cut episode counts as going on alike."""
    reward, last, terminated = (fields[name][:, 0] for name in ("reward", "last", "terminated"))
    carry = (discount := min(discount, 0.999)) * (1 - last)
    seen = returns_to_go(1 - discount * (1 - terminated), carry)
    returns = returns_to_go(reward, carry) / seen
    return (np.bincount(episode, returns) / np.bincount(episode))[episode]


def best_rows(scores: ndarray, share: float) -> ndarray:
    """Whether each row is among the best episodes, which hold this share of the rows."""
    return scores >= np.quantile(scores, 1 - share, method="higher")


def good_part(fit: BehaviorFit, scores: ndarray, episode: ndarray) -> ndarray | None:
    """Whether each row belongs to it.

    Luck also makes episodes good. So the best ones count only if a model of their actions alone predicts
    them clearly better than one of the whole log does. The part is then every episode that it predicts so.
    """
    top, tested = best_rows(scores, TOP), np.arange(len(scores)) % 5 == 0
    if top.sum() < FEWEST_ROWS or top.mean() > 0.9:
        return None
    of_top, of_all = (
        fit.log_prob(fit.single(np.flatnonzero(rows & ~tested), UPDATES))[0, :-1, 0].numpy()
        for rows in (top, np.ones_like(top))
    )
    gain = (of_top - of_all).clip(-10, 10) / fit.action.shape[-1]
    if (least := gain[top & tested].mean()) < LEAST_GAIN:
        return None
    good = (np.bincount(episode, gain) / np.bincount(episode))[episode] > least / 2
    if not 0 < good.mean() < FOCUS:
        return None
    spread = np.sqrt((scores[good].var() + scores[~good].var()) / 2)
    return good if scores[good].mean() - scores[~good].mean() > LEAST_LEAD * spread else None


def draws(good: ndarray) -> ndarray:
    """Row numbers, of which the `good` rows make up `FOCUS`. The others still show what goes wrong."""
    edges = np.where(good, FOCUS / good.sum(), (1 - FOCUS) / (~good).sum()).cumsum()
    count = max(len(good), 1_000_000)
    return edges.searchsorted((np.arange(count) + 0.5) / count * edges[-1])
