"""The off-policy problems: an MDP with its behaviour policy, target policy, interest and features."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy import ndarray

from deeprl.errors import UserError
from deeprl.finite import exact
from deeprl.finite.mdp import MDP
from deeprl.memory import require_memory
from deeprl.seeding import generator


@dataclass(frozen=True, eq=False)
class Problem:
    """An MDP, with all that off-policy learning on it needs.

    Attributes:
        behavior, target: (S, A) probabilities of the policy that acts, and of the one that is evaluated.
        interest: (S,) how much each state matters.
        features: maps a run's seed to the critics' (S, F) features.
        aliased: the actor's features, if they are not the critics'.
        initial_values: the value weights that prediction learners start from.
    """

    mdp: MDP
    behavior: ndarray
    target: ndarray
    interest: ndarray
    features: Callable[[int], ndarray]
    aliased: ndarray | None = None
    initial_values: ndarray | None = None
    # For a continuous action, `mdp` has one action for each point of this grid.
    action_grid: ndarray | None = field(default=None, repr=False)

    @cached_property
    def d(self) -> ndarray:
        """The behaviour policy's stationary distribution."""
        return exact.stationary(self.mdp, self.behavior)

    def actor_features(self, seed: int) -> ndarray:
        """The (S, F) features that the actor of the run with this `seed` sees."""
        return self.features(seed) if self.aliased is None else self.aliased

    def emphasis(self, policy: ndarray) -> ndarray:
        """(S,): m for the (S, A) target `policy`."""
        return exact.emphasis(self.mdp, policy, self.d, self.interest)

    def values(self, policy: ndarray) -> ndarray:
        """(S,): v for the (S, A) target `policy`."""
        return exact.values(self.mdp, policy)

    def objective(self, policy: ndarray) -> ndarray:
        """J for the (S, A) target `policy`."""
        return exact.objective(self.mdp, policy, self.d, self.interest)

    def emphasis_error(self, estimate: ndarray, policy: ndarray) -> ndarray:
        """The mean absolute error under d of an (S,) `estimate` of the emphasis of `policy`."""
        return abs(estimate - self.emphasis(policy)) @ self.d

    def value_error(self, estimate: ndarray, policy: ndarray) -> ndarray:
        """The root mean squared error under d of an (S,) `estimate` of the values of `policy`."""
        return np.sqrt(np.square(estimate - self.values(policy)) @ self.d)


def _everywhere(states: int, *probabilities: float) -> ndarray:
    return np.tile(probabilities, (states, 1))


def baird(
    discount: float = 0.99, features: str = "original", solid: float = 0.1, classic: bool = False
) -> Problem:
    """Baird's counterexample: six upper states and a lower one.

    Args:
        discount: for each step.
        features: original, one_hot, zero_hot or aliased.
        solid: the target policy's probability of the action that leads to the lower state.
        classic: the setting in which TD diverges, with no reward and a target that is always solid.
    """
    original = np.hstack([np.diag([2.0] * 6 + [1]), np.array([[1.0] * 6 + [2]]).T])
    choices = {
        "original": original,
        "one_hot": np.eye(7),
        "zero_hot": 1 - np.eye(7),
        "aliased": original[[0, 1, 2, 3, 4, 5, 5], :6],
    }
    if features not in choices:
        raise UserError(f"env.features={features} is unknown; choose from {', '.join(choices)}")
    if not 0 <= solid <= 1:
        raise UserError(f"env.solid={solid} is not a probability")
    if classic and features != "original":
        raise UserError("env.classic=true needs env.features=original")
    P = np.zeros((2, 7, 7))
    P[0, :, :6], P[1, :, 6] = 1 / 6, 1
    mdp = MDP.from_arrays(P, _everywhere(7, 0 if classic else 1, 0), discount)
    solid = 1.0 if classic else solid
    return Problem(
        mdp.named([f"upper{k}" for k in range(1, 7)] + ["lower"], ["dashed", "solid"]),
        _everywhere(7, 6 / 7, 1 / 7),
        _everywhere(7, 1 - solid, solid),
        np.ones(7),
        lambda seed: choices[features],
        initial_values=np.array([1.0, 1, 1, 1, 1, 1, 10, 1]) if classic else None,
    )


def fork_mdp(left: ndarray, discount: float) -> MDP:
    """Action k leads from s0 to s1 with probability left[k]; s1 pays 2·left[k], and s2 1 − left[k]."""
    count = len(left)
    zero, one = np.zeros(count), np.ones(count)
    return MDP.from_edges(
        ["s0", "s1", "s2"],
        count,
        state=np.repeat([0, 0, 1, 2], count),
        action=np.tile(np.arange(count), 4),
        next_state=np.repeat([1, 2, 0, 0], count),
        probability=np.concatenate([left, 1 - left, one, one]),
        reward=np.concatenate([zero, zero, 2 * left, 1 - left]),
        discount=discount,
        ends=np.repeat([False, False, True, True], count),
        start=[1, 0, 0],
    )


_FORK_ALIASING = np.array([[1.0, 0], [0, 1], [0, 1]])


def fork(discount: float = 1.0) -> Problem:
    """Imani, Graves and White (2018): the actor cannot tell s1 from s2."""
    behavior, target = _everywhere(3, 0.25, 0.75), _everywhere(3, 0.9, 0.1)
    mdp = fork_mdp(np.array([1.0, 0]), discount)
    return Problem(mdp, behavior, target, np.ones(3), lambda seed: np.eye(3), _FORK_ALIASING)


def continuous_fork(discount: float = 1.0) -> Problem:
    """The fork with one action in [−5, 5] and μ = N(1, 1), on a grid of spacing 0.005."""
    grid = (np.arange(2000) + 0.5) / 200 - 5

    def normal(mean: float) -> ndarray:
        density = np.exp(-0.5 * (grid - mean) ** 2)
        return _everywhere(3, *(density / density.sum()))

    mdp = fork_mdp(1 / (1 + np.exp(grid)), discount)
    return Problem(
        mdp, normal(1), normal(0), np.ones(3), lambda seed: np.eye(3), _FORK_ALIASING, action_grid=grid
    )


def collision(discount: float = 0.9) -> Problem:
    """Ghiassian and Sutton's task. Each run draws six binary features a state, three of them on."""
    edges = [(s, 0, (s + 1) % 8, 1.0, s == 7, s == 7) for s in range(8)]
    edges += [(s, 1, 0, 1.0, False, True) for s in range(8)]
    state, action, next_state, probability, reward, ends = zip(*edges)
    mdp = MDP.from_edges(
        [str(s) for s in range(1, 9)],
        ["forward", "turn"],
        *(state, action, next_state, probability, reward, discount),
        ends=ends,
        start=np.repeat([0.25, 0], 4),
    )

    def features(seed: int) -> ndarray:
        return generator(seed, "features").permuted(_everywhere(8, 1.0, 1, 1, 0, 0, 0), axis=1)

    behavior = np.vstack([_everywhere(4, 1.0, 0), _everywhere(4, 0.5, 0.5)])
    return Problem(mdp, behavior, _everywhere(8, 1.0, 0), np.ones(8), features)


def random_mdp(
    discount: float = 0.9,
    states: int = 10,
    actions: int = 3,
    successors: int = 5,
    termination: float = 0.0,
    reward_scale: float = 1.0,
    seed: int = 0,
) -> MDP:
    """A sparse MDP that is a function of `seed`.

    Args:
        discount: for each step.
        states, actions: how many there are.
        successors: the random edges of each pair, one of them to the next state round a ring.
        termination: the probability that a step ends the episode.
        reward_scale: the standard deviation of the rewards, which are normal with mean 0.
    """
    if min(states, actions, successors) < 1 or not 0 <= termination < 1:
        raise UserError("a random MDP needs sizes of at least 1, and a termination probability below 1")
    require_memory(170 * states * actions * (successors + 1), f"a random MDP of {states:,} states")
    rng = generator(seed, "mdp")
    state, action, edge = np.indices((states, actions, successors + 1)).reshape(3, -1)
    probability = np.full((states * actions, successors + 1), float(termination))
    probability[:, :-1] = (1 - termination) * rng.dirichlet(np.ones(successors), states * actions)
    next_state = np.where(edge == 0, (state + 1) % states, rng.integers(states, size=state.size))
    reward = reward_scale * rng.standard_normal(state.size)
    return MDP.from_edges(
        states,
        actions,
        state,
        action,
        next_state,
        probability.ravel(),
        reward,
        discount,
        ends=edge == successors,
    )


def random_problem(
    discount: float = 0.9,
    states: int = 10,
    actions: int = 3,
    successors: int = 5,
    termination: float = 0.0,
    reward_scale: float = 1.0,
    seed: int = 0,
    features: int | None = None,
) -> Problem:
    """`random_mdp`, which takes the other arguments, with random policies and interest.

    The features are one-hot or, given their number in `features`, random.
    """
    mdp = random_mdp(discount, states, actions, successors, termination, reward_scale, seed)
    rng = generator(seed, "problem")
    behavior, target = rng.dirichlet(np.ones(actions), (2, states))
    behavior, interest = (behavior + 1 / actions) / 2, rng.uniform(0.2, 1.8, states)
    if features is None:
        return Problem(mdp, behavior, target, interest, lambda seed: np.eye(states))
    X = rng.standard_normal((states, features))
    return Problem(mdp, behavior, target, interest, lambda seed: X / np.linalg.norm(X, axis=1, keepdims=True))
