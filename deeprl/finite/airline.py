"""Airline seat allocation on one flight leg, and the heuristics that airlines use for it."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from deeprl.errors import UserError
from deeprl.finite.mdp import MDP

FARES = np.array([1200.0, 700, 400, 200])


def _request_probabilities(periods: int) -> ndarray:
    return np.linspace([0.01, 0.05, 0.15, 0.55], [0.15, 0.25, 0.2, 0.05], periods)


def airline(seats: int = 40, periods: int = 120) -> MDP:
    """One flight leg. A state is (period, seats left, the fare requested or none): refuse or accept.

    `seats` are on sale for `periods` steps, each with at most one request.
    """
    if min(seats, periods) < 1:
        raise UserError("env.seats and env.periods must be at least 1")
    requests = _request_probabilities(periods)
    chance = np.column_stack([requests, 1 - requests.sum(1)])
    fares = np.append(FARES, 0)
    index = np.arange(periods * seats * len(fares)).reshape(periods, seats, len(fares))
    edges = np.indices((*index.shape, 2, len(fares))).reshape(5, -1)
    t, left, asked, accept, next_asked = edges[:, (edges[3] == 0) | (fares[edges[2]] > 0)]
    next_t = (t + 1) % periods
    start = np.zeros(index.shape)
    start[0, -1] = chance[0]
    labels = [*(f"fare {fare:.0f}" for fare in FARES), "no request"]
    mdp = MDP.from_edges(
        [f"period {t + 1}, {s + 1} seats, {labels[f]}" for t, s, f in np.ndindex(index.shape)],
        ["refuse", "accept"],
        state=index[t, left, asked],
        action=accept,
        next_state=index[next_t, left - accept, next_asked],
        probability=chance[next_t, next_asked],
        reward=accept * fares[asked],
        discount=1.0,
        ends=(next_t == 0) | (left < accept),
        start=start.ravel(),
    )
    t, left, asked = np.indices(index.shape).reshape(3, -1)
    fare = np.array([*(f"{fare:.0f}" for fare in FARES), "none"])[asked]
    return replace(mdp, features={"fare": fare, "time": t + 1, "seats": left + 1})


def emsr_b(fares: ArrayLike, means: ArrayLike, variances: ArrayLike) -> ndarray:
    """Seats to protect from each class but the first. Fares must be in decreasing order.

    `means` and `variances` are those of each class's demand.
    """
    fares = np.asarray(fares, float)
    pooled, spread = np.cumsum(means)[:-1], np.sqrt(np.cumsum(variances))[:-1]
    pooled_fare = np.cumsum(fares * np.asarray(means))[:-1] / pooled
    return np.round(pooled + spread * [NormalDist().inv_cdf(p) for p in 1 - fares[1:] / pooled_fare])


def airline_baselines(seats: int = 40, periods: int = 120) -> dict[str, ndarray]:
    """The airlines' heuristics, as policies for the `airline` with these `seats` and `periods`."""
    requests = _request_probabilities(periods)

    def accepts(demand: ndarray) -> ndarray:
        protected = emsr_b(FARES, demand.sum(0), (demand * (1 - demand)).sum(0)) if len(demand) else [0] * 3
        return np.arange(1, seats + 1)[:, None] > np.concatenate([[0], protected, [seats]])

    policies = {
        "accept all": [accepts(requests[:0])] * periods,
        "EMSR-b, set once": [accepts(requests)] * periods,
        "EMSR-b, every period": [accepts(requests[t:]) for t in range(periods)],
    }
    return {name: np.ravel(policy).astype(int) for name, policy in policies.items()}
