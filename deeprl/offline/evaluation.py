"""Is a policy better than the one that wrote a log?"""

import numpy as np
import torch
from torch import Tensor

from deeprl import settings
from deeprl.data.layout import Layout
from deeprl.data.logs import Log
from deeprl.data.replay import Replay
from deeprl.nn.actor import Actor, Spec
from deeprl.nn.distributions import Categorical, Distribution, Normal
from deeprl.offline.dataset import Dataset, dataset, in_chunks
from deeprl.offline.estimators import Assessment, Fit, Steps, assess
from deeprl.offline.neural_fit import neural_fit
from deeprl.offline.tabular_fit import Moves, tabular_fit

MOST_STATES, ROWS_PER_STATE = 2000, 20
MIN_STD = 0.01  # a deterministic policy has no density, so it is assessed with its configured noise


def remaining_steps(log: Log) -> np.ndarray:
    """Until the log cut the episode; in one that terminates, until the longest episode's length."""
    lengths = np.bincount(log.episode)
    ends = np.cumsum(lengths)
    limit = np.where(log.column("terminated")[ends - 1] > 0, lengths.max(), lengths)
    return np.repeat(limit + ends - lengths, lengths) - np.arange(len(log.rows))


def _distribution(actor: Actor, raw: Tensor) -> Distribution:
    pi = actor.act_on(raw.reshape(1, -1, raw.shape[-1]))
    if isinstance(pi, Categorical):
        return Categorical(pi.logits.reshape(*raw.shape[:2], -1))
    std = pi.std if actor.config.stochastic else torch.tensor(max(actor.config.std, MIN_STD))
    return Normal(pi.mean.reshape(*raw.shape[:2], -1), std)


def _as_moves(log: Log, remaining: np.ndarray) -> tuple[Moves, np.ndarray] | None:
    """The log by state number, and each state's observation, if it has few states and discrete actions."""
    fields = log.layout.fields(log.rows)
    if not log.codec.discrete or len(np.unique(fields["obs"][:20_000], axis=0)) > MOST_STATES:
        return None
    table, number = np.unique(np.vstack([fields["obs"], fields["next_obs"]]), axis=0, return_inverse=True)
    if len(table) > min(MOST_STATES, len(log.rows) / ROWS_PER_STATE):
        return None
    (state, next_state), column = number.reshape(2, -1), log.column
    going, first = column("terminated") == 0, column("first") > 0
    return Moves(
        state,
        column("action").astype(int),
        column("reward"),
        next_state,
        going,
        first,
        remaining,
        column("interest"),
    ), table


def _with_clock(data: Dataset, remaining: np.ndarray, discount: float) -> Replay:
    """The rows with two more observation values, which tell how much of the episode remains."""
    fields, left = data.replay.layout.fields(data.replay.rows), np.append(remaining, remaining[0])
    for name, steps in (("obs", left), ("next_obs", left - 1)):
        clock = np.column_stack([steps / left.max(), min(discount, 1 - 1 / left.max()) ** steps]) * 3 - 1.5
        fields[name] = torch.cat([fields[name], torch.tensor(clock[None], dtype=torch.float32)], -1)
    layout = Layout(*(fields[name].shape[-1] for name in ("obs", "action", "support")))
    return Replay(layout, torch.cat(list(fields.values()), -1), 1)


def evaluate(
    log: Log, actor: Actor, discount: float, trained_on: np.ndarray, config: settings.ActorCritic
) -> Assessment:
    """Estimates use only rows that the policy was not `trained_on`, and fits that did not see them."""
    remaining, fields = remaining_steps(log), log.layout.fields(torch.from_numpy(log.rows)[None])
    if trained_on.any():
        folds = [(trained_on, ~trained_on)]
    else:
        half = log.episode > log.episode[-1] // 2
        folds = [(half, ~half), (~half, half)]
    log_mu, counted = log.column("log_mu"), _as_moves(log, remaining)
    if counted is not None:
        moves, table = counted
        pi = _distribution(actor, torch.from_numpy(table)[None])
        assert isinstance(pi, Categorical)
        fits = [tabular_fit(moves, pi.probs[0].double().numpy(), discount, *fold) for fold in folds]
        if not log.has_propensities:
            pair = moves.state * log.codec.actions + moves.action
            log_mu = np.log(np.bincount(pair)[pair] / np.bincount(moves.state)[moves.state])
    else:
        data = dataset(log, np.ones(len(log.rows), bool), standardize=True, with_model=False)
        replay, size = _with_clock(data, remaining, discount), log.codec.observations
        spec = Spec(size + 2, log.codec.actions, log.codec.discrete, discount)

        def policy(obs: Tensor) -> Distribution:
            return _distribution(actor, torch.addcmul(data.scaler.mean, obs[..., :size], data.scaler.std))

        scale = [data.reward_scale] * 3 + [1]
        fits = [
            Fit(*map(np.multiply, neural_fit(config, spec, policy, replay, *fold), scale)) for fold in folds
        ]
        log_mu = data.replay.layout.fields(data.replay.rows)["log_mu"][0, :-1, 0].numpy()
    log_pi = in_chunks(
        lambda obs, action: _distribution(actor, obs).log_prob(action), fields["obs"], fields["action"]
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
