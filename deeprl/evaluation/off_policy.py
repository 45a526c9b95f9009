"""Is a policy better than the one that wrote a log?"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from deeprl.datasets.hashing import row_hashes
from deeprl.datasets.logs import Dataset
from deeprl.datasets.transitions import Transitions, fill, transitions
from deeprl.evaluation.estimators import Assessment, Fit, Steps, assess
from deeprl.evaluation.neural_fit import neural_fit
from deeprl.evaluation.tabular_fit import Moves, tabular_fit
from deeprl.nn.actor import Policy
from deeprl.nn.distributions import Categorical, Distribution, Normal, epsilon_greedy
from deeprl.nn.layout import Layout
from deeprl.nn.replay import Replay
from deeprl.nn.spec import Spec

MOST_STATES, ROWS_PER_STATE = 2000, 20
MIN_STD = 0.01  # a deterministic policy has no density, so it is assessed with its configured noise
Target = Callable[[Tensor], Distribution]  # from (fits, rows, size) raw observations
Folds = list[tuple[np.ndarray, np.ndarray]]  # the rows to fit on, and those to predict
Fitted = tuple[list[Fit], np.ndarray]  # for each fold; and log μ of every row


def remaining_steps(log: Dataset) -> np.ndarray:
    """Until the log cut the episode; in one that terminates, until the longest episode's length."""
    lengths = np.bincount(log.episode)
    ends = np.cumsum(lengths)
    limit = np.where(log.column("terminated")[ends - 1] > 0, lengths.max(), lengths)
    return np.repeat(limit + ends - lengths, lengths) - np.arange(len(log.rows))


def assessed(policy: Policy, std: float) -> Target:
    """One run's policy, for any number of fits. A deterministic continuous one gets noise of `std`."""

    @torch.no_grad()
    def distribution(raw: Tensor) -> Distribution:
        pi, shape = policy(raw.reshape(1, -1, raw.shape[-1])), (*raw.shape[:2], -1)
        if isinstance(pi, Categorical):
            pi = pi if policy.stochastic else epsilon_greedy(pi.greedy(), pi.logits.shape[-1], 0)
            return Categorical(pi.logits.reshape(shape))
        spread = pi.std if policy.stochastic else torch.tensor(max(std, MIN_STD))
        return Normal(pi.mean.reshape(shape), spread.expand_as(pi.mean).reshape(shape))

    return distribution


def _by_counts(
    log: Dataset, target: Target, discount: float, remaining: np.ndarray, folds: Folds
) -> Fitted | None:
    """If the log has few states and discrete actions."""
    fields = log.layout.fields(log.rows)
    if not log.codec.discrete or len(np.unique(row_hashes(fields["obs"][:20_000]))) > MOST_STATES:
        return None
    both = np.vstack([fields["obs"], fields["next_obs"]])
    _, example, number = np.unique(row_hashes(both), return_index=True, return_inverse=True)
    if len(example) > min(MOST_STATES, len(log.rows) / ROWS_PER_STATE):
        return None
    (state, next_state), action = number.reshape(2, -1), log.column("action").astype(int)
    going, first, interest = log.column("terminated") == 0, log.column("first") > 0, log.column("interest")
    moves = Moves(state, action, log.column("reward"), next_state, going, first, remaining, interest)
    pi = target(torch.from_numpy(both[example])[None])
    assert isinstance(pi, Categorical)
    fits = [tabular_fit(moves, pi.probs[0].double().numpy(), discount, *fold) for fold in folds]
    if log.has_propensities:
        return fits, log.column("log_mu")
    pair = state * log.codec.actions + action
    return fits, np.log(np.bincount(pair)[pair] / np.bincount(state)[state])


def _with_clock(data: Transitions, remaining: np.ndarray, discount: float) -> Replay:
    """The rows, scaled, with two more observation values, which tell how much of the episode remains."""
    fields, left = data.replay.layout.fields(data.replay.rows), np.append(remaining, remaining[0])
    for name, steps in (("obs", left), ("next_obs", left - 1)):
        clock = np.column_stack([steps / left.max(), min(discount, 1 - 1 / left.max()) ** steps]) * 3 - 1.5
        scaled = fill(fields[name], data.scaler, fields[name])
        fields[name] = torch.cat([scaled, torch.tensor(clock[None], dtype=torch.float32)], -1)
    fields["reward"].div_(data.scaler.reward_scale)
    layout = Layout(*(fields[name].shape[-1] for name in ("obs", "action", "support")))
    return Replay(layout, torch.cat(list(fields.values()), -1), 1)


def _by_networks(
    log: Dataset,
    target: Target,
    discount: float,
    remaining: np.ndarray,
    folds: Folds,
) -> Fitted:
    data = transitions(log, np.ones(len(log.rows), bool), with_model=False)
    size = log.codec.observations
    data.replay = replay = _with_clock(data, remaining, discount)
    spec = Spec((size + 2,), log.codec.actions, log.codec.discrete, discount, seeds=())

    def policy(obs: Tensor) -> Distribution:
        return target(torch.addcmul(data.scaler.mean, obs[..., :size], data.scaler.std))

    scale = np.array([float(data.scaler.reward_scale)] * 3 + [1])
    fits = [Fit(*map(np.multiply, neural_fit(spec, policy, replay, *fold), scale)) for fold in folds]
    return fits, replay.layout.fields(replay.rows)["log_mu"][0, :-1, 0].numpy().copy()


def evaluate(log: Dataset, target: Target, discount: float, trained_on: np.ndarray) -> Assessment:
    """Estimates use only rows that the policy was not `trained_on`, and fits that did not see them."""
    remaining, fields = remaining_steps(log), log.layout.fields(torch.from_numpy(log.rows)[None])
    folds = [(trained_on, ~trained_on)]
    if trained_on.mean() < 0.5:  # too few to fit on alone
        unseen = np.unique(log.episode[~trained_on])
        late = log.episode > unseen[(len(unseen) - 1) // 2]
        folds = [(~wanted, wanted) for half in (~late, late) if (wanted := half & ~trained_on).any()]
    given = (log, target, discount, remaining, folds)
    fits, log_mu = _by_counts(*given) or _by_networks(*given)
    log_pi = fill(
        torch.empty(1, len(log.rows), 1),
        lambda obs, action: target(obs).log_prob(action),
        fields["obs"],
        fields["action"],
    )
    rho = np.exp(np.minimum(log_pi[0, :, 0].double().numpy() - log_mu, 50))
    steps = Steps(
        log.episode, log.column("reward"), discount * (1.0 - log.column("last")), log.column("interest"), rho
    )
    # No value lies beyond what the logged rewards can add up to, however the fits extrapolate.
    reach = np.cumsum(discount ** np.arange(remaining.max()))[remaining[~trained_on] - 1]
    low, high = min(steps.reward.min(), 0) * reach, max(steps.reward.max(), 0) * reach
    *values, m = map(np.hstack, zip(*fits))
    fit = Fit._make([*(x.clip(low, high) for x in values), m])
    return assess(Steps(*(column[~trained_on] for column in steps)), fit)
