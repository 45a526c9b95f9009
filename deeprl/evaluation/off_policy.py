"""Is a policy better than the one that wrote a log?"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy import ndarray

from deeprl.datasets.behavior_fit import fill
from deeprl.datasets.dataset import Dataset
from deeprl.datasets.hashing import row_hashes
from deeprl.datasets.transitions import Transitions, transitions
from deeprl.evaluation.choices import Choices
from deeprl.evaluation.estimators import DIRECT, Fit, Steps
from deeprl.evaluation.neural_fit import neural_fit
from deeprl.evaluation.reward_fit import reward_fit
from deeprl.evaluation.tabular_fit import Moves, tabular_fit
from deeprl.evaluation.verdict import Check, Verdict, assess
from deeprl.nn.distributions import Normal
from deeprl.nn.layout import Layout
from deeprl.nn.replay import Replay
from deeprl.nn.spec import Spec

MOST_STATES, ROWS_PER_STATE = 2000, 20
Folds = list[tuple[ndarray, ndarray]]  # the rows to fit on, and those to predict


def remaining_steps(log: Dataset) -> np.ndarray:
    """Until the log cut the episode; in one that terminates, until the longest episode's length."""
    lengths = np.bincount(log.episode)
    ends = np.cumsum(lengths)
    limit = np.where(log.column("terminated")[ends - 1] > 0, lengths.max(), lengths)
    return np.repeat(limit + ends - lengths, lengths) - np.arange(len(log.rows))


def _folds(log: Dataset, trained_on: ndarray) -> Folds:
    if trained_on.mean() >= 0.5:
        return [(trained_on, ~trained_on)]
    unseen = np.unique(log.episode[~trained_on])  # the trained rows are too few to fit on alone
    late = log.episode > unseen[(len(unseen) - 1) // 2]
    return [(~wanted, wanted) for half in (~late, late) if (wanted := half & ~trained_on).any()]


def _states(log: Dataset) -> ndarray | None:
    """(2, N) numbers of each row's state and next state, if states are few and actions discrete."""
    fields = log.layout.fields(log.rows)
    if not log.codec.discrete or len(np.unique(row_hashes(fields["obs"][:20_000]))) > MOST_STATES:
        return None
    hashes, number = np.unique(
        [row_hashes(fields[side]) for side in ("obs", "next_obs")], return_inverse=True
    )
    return number.reshape(2, -1) if len(hashes) <= min(MOST_STATES, len(log.rows) / ROWS_PER_STATE) else None


def _counted_log_mu(log: Dataset, state: ndarray) -> ndarray:
    pair = state * log.codec.actions + log.column("action").astype(int)
    return np.log(np.bincount(pair)[pair] / np.bincount(state)[state])


def _smoothed(log: Dataset, actions: ndarray, log_mu: ndarray, rows: int) -> ndarray:
    """The logged actions' log-density under a narrow normal around `actions`, to estimate from `rows`.

    Its width is the logger's own, as its entropy implies, times the usual factor for a kernel.
    """
    size = log.codec.actions
    deviation = math.exp(-log_mu.mean(dtype=float) / size) / math.sqrt(2 * math.pi * math.e)
    width = min(deviation, 0.5) * min(1.0, 1.5 * rows ** (-1 / (size + 4)))
    logged = torch.from_numpy(log.layout.fields(log.rows)["action"])
    return Normal(torch.from_numpy(actions), torch.tensor(width)).log_prob(logged)[:, 0].double().numpy()


def _by_counts(
    log: Dataset, states: ndarray, pi: ndarray, discount: float, remaining: ndarray, folds: Folds
) -> list[Fit]:
    """A candidate that differs between the rows of one state is averaged over them."""
    (state, next_state), action = states, log.column("action").astype(int)
    going, first, interest = log.column("terminated") == 0, log.column("first") > 0, log.column("interest")
    moves = Moves(state, action, log.column("reward"), next_state, going, first, remaining, interest)
    table = np.column_stack([np.bincount(state, share, states.max() + 1) for share in pi.T]) + 1e-12
    return [tabular_fit(moves, table / table.sum(1, keepdims=True), discount, *fold) for fold in folds]


def _by_regression(log: Dataset, data: Transitions, options: ndarray, folds: Folds) -> list[Fit]:
    fields, interest = log.layout.fields(log.rows), log.column("interest")
    obs = data.scaler(torch.from_numpy(fields["obs"])[None])[0].numpy()
    given = (obs, fields["action"], log.column("reward"), options, log.codec.discrete)
    return [reward_fit(*given, seen, wanted)._replace(m=interest[None, wanted]) for seen, wanted in folds]


def _by_networks(
    log: Dataset, data: Transitions, support: ndarray, discount: float, remaining: ndarray, folds: Folds
) -> list[Fit]:
    """On scaled rows, with two more observation values, which tell how much of the episode remains."""
    fields, left = data.replay.layout.fields(data.replay.rows), np.append(remaining, remaining[0])
    for name, steps in (("obs", left), ("next_obs", left - 1)):
        clock = np.column_stack([steps / left.max(), min(discount, 1 - 1 / left.max()) ** steps]) * 3 - 1.5
        scaled = fill(fields[name], data.scaler, fields[name])
        fields[name] = torch.cat([scaled, torch.tensor(clock[None], dtype=torch.float32)], -1)
    fields["reward"].div_(data.scaler.reward_scale)
    fields["support"] = torch.from_numpy(np.vstack([support, support[:1]]))[None]
    layout = Layout(*(fields[name].shape[-1] for name in ("obs", "action", "support")))
    data.replay = Replay(layout, torch.cat(list(fields.values()), -1), 1)
    del fields, scaled
    spec = Spec((layout.sizes["obs"],), log.codec.actions, log.codec.discrete, discount, seeds=())
    scale = np.array([float(data.scaler.reward_scale)] * 3 + [1])
    return [Fit(*map(np.multiply, neural_fit(spec, data.replay, *fold), scale)) for fold in folds]


def _constant(log: Dataset, seen: ndarray, wanted: ndarray) -> Fit:
    """Without the candidate's other actions, the only model of one step is the mean reward."""
    level = np.full((1, wanted.sum()), log.column("reward")[seen].mean())
    return Fit(level, level, 0 * level, log.column("interest")[None, wanted])


def evaluate(
    log: Dataset, chosen: Choices, discount: float, trained_on: ndarray, checks: Sequence[Check]
) -> Verdict:
    """Estimates use only rows that the policy was not `trained_on`, and fits that did not see them."""
    remaining, folds, options = remaining_steps(log), _folds(log, trained_on), chosen.options
    one_step, log_mu, log_pi = remaining.max() == 1, log.column("log_mu"), chosen.log_prob
    if (states := _states(log)) is None:
        data = transitions(log, np.ones(len(log.rows), bool), with_model=False)
        log_mu = data.replay.layout.fields(data.replay.rows)["log_mu"][0, :-1, 0].numpy().copy()
    elif not log.has_propensities:
        log_mu = _counted_log_mu(log, states[0])
    if log_pi is None:
        assert options is not None
        log_pi = _smoothed(log, options[:, 0], log_mu, int((~trained_on).sum()))
    rho = np.exp(np.minimum(log_pi - log_mu, 40))

    if options is None:
        fits = [_constant(log, *fold) for fold in folds]
    elif states is not None:
        fits = _by_counts(log, states, options[:, 0], discount, remaining, folds)
    elif one_step:
        fits = _by_regression(log, data, options, folds)
    else:
        support = np.column_stack([rho.clip(max=1e6), options.reshape(len(rho), -1)]).astype(np.float32)
        fits = _by_networks(log, data, support, discount, remaining, folds)
    steps = Steps(
        log.episode, log.column("reward"), discount * (1.0 - log.column("last")), log.column("interest"), rho
    )
    # No value lies beyond what the logged rewards can add up to, however the fits extrapolate.
    reach = np.cumsum(discount ** np.arange(remaining.max()))[remaining[~trained_on] - 1]
    low, high = min(steps.reward.min(), 0) * reach, max(steps.reward.max(), 0) * reach
    *values, m = map(np.hstack, zip(*fits))
    fit = Fit._make([*(x.clip(low, high) for x in values), m])
    unbiased = options is None or (one_step and log.has_propensities and chosen.log_prob is not None)
    verdict = assess(Steps(*(column[~trained_on] for column in steps)), fit, checks, chosen.beyond, unbiased)
    if options is None:
        del verdict.estimates[DIRECT]
    return verdict
