"""A fixed number of decisions, by backward induction. Arrays lead with the period, from the first."""

import numpy as np
from numpy import ndarray

from deeprl.finite.improvement import Solution, backup
from deeprl.finite.mdp import MDP
from deeprl.memory import require_memory


def backward_induction(mdp: MDP, horizon: int, final: ndarray) -> Solution:
    """The best (horizon, S) policy and values, if states are worth `final` after the last decision."""
    require_memory(40 * horizon * mdp.states, f"a horizon of {horizon:,} with {mdp.states:,} states")
    policy, values = np.empty((horizon, mdp.states), np.int32), np.empty((horizon, mdp.states))
    following = final
    for period in reversed(range(horizon)):
        q, following = backup(mdp, following)
        policy[period], values[period] = np.where(mdp.terminal, -1, q.argmax(1)), following
    return Solution(policy, values, None, 0.0, horizon)


def policy_values(mdp: MDP, policy: ndarray, final: ndarray) -> ndarray:
    """(horizon, S): what these (horizon, S, A) probabilities earn."""
    values, following = np.empty(policy.shape[:2]), final
    for period in reversed(range(len(policy))):
        q = np.where(mdp.available, backup(mdp, following)[0], 0)
        values[period] = following = np.einsum("sa,sa->s", policy[period], q)
    return values
