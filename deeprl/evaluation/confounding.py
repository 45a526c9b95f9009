"""Did the logger act on something that the observation lacks?

If it did not, nothing from before a step predicts the action any better than the observation does. But
a model of the action is never exact, and its errors persist from row to row just as a hidden cause
would. So a predictor counts only if it explains far more than two independent models disagree by, or
more than the rows of the same period do whose observations are most alike.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy import ndarray

from deeprl.datasets.dataset import Dataset
from deeprl.evaluation.regressions import (
    Residuals,
    alike_means,
    curved,
    earlier,
    encoded,
    few,
    flexible_fit,
    nearby_means,
    products,
    regression,
    standardized,
    tamed,
    variance_removed,
)

MOST_ROWS, MOST_CELLS, FEWEST_ROWS, STRETCH = 45_000, 5_000_000, 200, 250
MOST_ACTIONS = 16
LEAST_GAIN, LEAST_LOCAL_GAIN = 0.05, 0.3  # of the variance that the observation leaves
LEAST_SHARE, SURE_SHARE = 0.002, 0.25  # of the action's whole variance
DOUBTS = 8  # times the variance of one model of the action
EXACT = 0.0001  # a column with no more than this share of its variance left is a function of the others


class _Steps:
    """Evenly spread stretches of a log. Two thirds of the episodes fit the models, and the rest test."""

    def __init__(self, log: Dataset) -> None:
        most = max(min(MOST_ROWS, MOST_CELLS // log.layout.width), 20 * STRETCH)
        starts = np.arange(0, len(log.rows), STRETCH)
        starts = starts[np.linspace(0, len(starts) - 1, min(len(starts), most // STRETCH)).astype(int)]
        index = (starts[:, None] + np.arange(STRETCH)).ravel()
        self.index = index = index[index < len(log.rows)]
        fields, rng = log.layout.fields(log.rows[index]), np.random.default_rng(0)
        action = fields["action"]
        self.discrete = log.codec.discrete
        if self.discrete:
            action = action == np.argsort(-np.bincount(action[:, 0].astype(int)))[:MOST_ACTIONS]
        self.obs, self.action = standardized(fields["obs"]), standardized(action)
        self.reward, self.next_obs = standardized(fields["reward"]), standardized(fields["next_obs"])

        lengths = np.unique(log.episode[index], return_counts=True)[1]
        if lengths.max() > len(index) / 6:  # too few episodes to share out
            lengths = np.bincount(np.arange(len(index)) * 6 // len(index))
        turn = rng.permutation(len(lengths))
        part = np.repeat((3 * (lengths[turn].cumsum() - 1) // len(index))[turn.argsort()], lengths)
        self.tested, self.half = part == 2, index[part == 2] // 8 % 2 == 0
        one, other = (flexible_fit(self.obs, self.action, part == k, part == 1 - k, rng) for k in (0, 1))
        self.surprise = self.action - (one + other) / 2
        nearby = nearby_means(few(self.obs), self.surprise, ~self.tested, self.tested)
        self.known = np.hstack([np.hstack([one, other, self.obs[:, :64]])[self.tested], nearby])
        self.left = regression(self.half, self.known)(self.action[self.tested])
        self.doubt = np.square(one - other)[self.tested].mean(0) / 2

    def _gains(self, before: ndarray, *features: ndarray) -> tuple[ndarray, ndarray]:
        """What `features` remove from the variance of each column of `before`, and its share of that."""
        after = regression(self.half, self.known, *features)(self.action[self.tested])
        gain = variance_removed(before, after)
        if not self.discrete:
            gain *= variance_removed(tamed(before, before), tamed(after, before)) > 0
        return gain * (gain > LEAST_SHARE), gain / (np.square(before).mean(0) + 1e-30)

    @cached_property
    def _local(self) -> tuple[ndarray, ndarray]:
        """What like rows of the same period say of the action, and what that leaves."""
        seams = np.arange(STRETCH, self.tested.sum() - 16, STRETCH)
        alike = np.vstack(
            [*map(alike_means, *(np.split(x[self.tested], seams) for x in (self.obs, self.surprise)))]
        )
        return alike, regression(self.half, self.known, alike)(self.action[self.tested])

    def explained(self, features: ndarray) -> float:
        """The largest share of an action's remaining variance that `features` explain, or 0 if too little."""
        gain, share = self._gains(self.left, features[self.tested])
        counts = (share > LEAST_GAIN) & (gain > 0)
        if (doubtful := counts & (gain < np.minimum(DOUBTS * self.doubt, SURE_SHARE))).any():
            alike, left = self._local
            gain, local_share = self._gains(left, alike, features[self.tested])
            counts &= ~doubtful | ((local_share > LEAST_LOCAL_GAIN) & (gain > 0))
        return float((counts * share).max())

    @cached_property
    def _regressions(self) -> list[Residuals]:
        """On the observation; and on that with the action, the next observation, or all that followed."""
        obs, action, reward, after = (
            x[self.tested] for x in (self.obs, self.action, self.reward, self.next_obs)
        )
        choice = [curved(action), action**3, products(obs[:, :16], few(action))]
        others: tuple[list[ndarray], ...] = ([], choice, [curved(after)], [curved(after), reward])
        return [regression(self.half, self.known, curved(obs), *features) for features in others]

    @cached_property
    def _outcomes(self) -> tuple[ndarray, ndarray]:
        """Of the reward and the next observation: what the action leaves, and their variance without it."""
        by_obs, by_action, *_ = self._regressions
        outcomes = np.hstack([self.reward, self.next_obs[:, :64]])[self.tested]
        return by_action(outcomes), by_obs(outcomes).var(0)

    def could_be_a_cause(self, column: ndarray) -> bool:
        """Whether a column that goes with its own row's action may be more than that action's effect."""
        whole, own, beyond_next, beyond_all = (fit(column[self.tested, :1]) for fit in self._regressions)
        least = EXACT * whole.var()
        if min(own.var(), beyond_next.var()) <= least:
            return False
        # A cause does harm by an effect of its own on an outcome, for which the action gets the credit.
        (left, variance), terms = self._outcomes, np.insert(few(self.action[self.tested]), 0, 1, axis=1)
        own = tamed(own, own)
        effect = np.linalg.lstsq(own * terms, left, rcond=None)[0]
        bias = ((whole - own) * terms @ effect).var(0)
        after = left - own * terms @ effect
        moved = (bias > LEAST_GAIN * variance + 1e-6) & (variance_removed(left, after, 2) > 0)
        # A noisy outcome's variance dwarfs any bias, so one that is sure need only rival the action's effect.
        moved |= (bias > LEAST_GAIN * (variance - left.var(0)) + 1e-6) & (variance_removed(left, after) > 0)
        return bool(moved[1:].any() or (moved[0] and beyond_all.var() > least))  # or it is part of the reward


def _causes(steps: _Steps, unused: dict[str, ndarray]) -> Iterator[tuple[float, str]]:
    for name, values in unused.items():
        if len(np.unique(values := values[steps.index])) < 2:
            continue
        column = encoded(values)
        share = steps.explained(np.hstack([column, column[:, :1] * few(steps.obs)]))
        if share and steps.could_be_a_cause(column):
            yield share, name


def _by_earlier_rows(steps: _Steps) -> float:
    """The model's surprises are also tried alone, since a short log cannot afford many features."""
    past = np.hstack([steps.surprise, steps.action, few(steps.obs), steps.reward])
    return max(steps.explained(earlier(x)) for x in (steps.surprise, past))


def hidden_cause(log: Dataset) -> str | None:
    """Why the log's actions seem to depend on more than its observations, if they do."""
    if len(log.rows) < FEWEST_ROWS:
        return None
    steps = _Steps(log)
    unused = {name: values for name, values in log.others.items() if name not in log.columns["candidate"]}
    if causes := sorted(_causes(steps, unused), reverse=True):
        culprit, share = f"unused columns ({', '.join(name for _, name in causes)})", causes[0][0]
        remedy = "Train with them in env.columns.obs, or remove any that only record the action's result"
    elif share := _by_earlier_rows(steps):
        culprit = "earlier rows"
        remedy = "Add to the observation whatever the logger measured or remembered"
    else:
        return None
    return (
        f"{culprit} predict the action, explaining {share:.0%} of what the observation leaves open. The "
        f"logger seems to have acted on more than the observation, which biases every estimate. {remedy}"
    )
