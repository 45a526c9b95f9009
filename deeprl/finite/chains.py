"""What a fixed policy earns: the sparse linear algebra of a Markov chain with rewards."""

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.sparse import csgraph, linalg

from deeprl.finite import cycles
from deeprl.finite.mdp import MDP

DENSE_STATES = 300
TOLERANCE = 1e-12  # relative to the largest value


def _acyclic_solve(A: sparse.csr_array, b: ndarray) -> ndarray:
    """With no cycles but self-loops, Jacobi's sweeps are exact after as many as the longest path."""
    diagonal = A.diagonal()
    rest, x = A - sparse.diags_array(diagonal), np.zeros_like(b)
    for _ in range(1000):
        x, before = (b - rest @ x) / diagonal, x
        if np.array_equal(x, before):
            return x
    return linalg.splu(A.tocsc()).solve(b)


def linear_solve(A: sparse.csr_array, b: ndarray, guess: ndarray | None) -> ndarray:
    """Krylov methods suit well-mixed chains, where LU fills in; LU suits long thin ones.

    The answer is NaN if rounding has made `A` singular.
    """
    try:
        with np.errstate(all="ignore"):
            return np.linalg.solve(A.toarray(), b) if len(b) <= DENSE_STATES else _sparse_solve(A, b, guess)
    except (np.linalg.LinAlgError, RuntimeError):
        return np.full(len(b), np.nan)


def _sparse_solve(A: sparse.csr_array, b: ndarray, guess: ndarray | None) -> ndarray:
    if np.bincount(csgraph.connected_components(A, connection="strong")[1]).max() == 1:
        return _acyclic_solve(A, b)
    for method, limit in ((linalg.bicgstab, 200), (linalg.lgmres, 10)):
        x, _ = method(A, b, x0=guess, rtol=1e-13, maxiter=limit)
        if abs(A @ x - b).max() <= 10 * TOLERANCE * max(abs(x).max(), abs(b).max()):
            return x
    return linalg.splu(A.tocsc()).solve(b)


def chooser(mdp: MDP, policy: ndarray) -> sparse.csr_array:
    """(S, S·A): picks a policy's rows. `policy` is (S,) actions or (S, A) probabilities."""
    weights = policy if policy.ndim == 2 else policy[:, None] == np.arange(mdp.actions)
    s, a = np.nonzero(weights)
    return sparse.csr_array((weights[s, a] * 1.0, (s, s * mdp.actions + a)), (mdp.states, weights.size))


def chain_of(mdp: MDP, policy: ndarray) -> tuple[sparse.csr_array, ndarray]:
    """A policy's (S, S) discounted transitions, and its (S,) mean rewards."""
    choose = chooser(mdp, policy)
    return choose @ mdp.discounted, choose @ mdp.mean_reward.ravel()


def _until_closed(chain: sparse.csr_array, closed: ndarray) -> sparse.csr_array:
    """I − P, for the chain that stops in the `closed` states."""
    onward = sparse.diags_array(1.0 - closed) @ chain if closed.any() else chain
    return sparse.eye_array(len(closed), format="csr") - onward


def _class_gains(
    chain: sparse.csr_array, reward: ndarray, time: ndarray, classes: ndarray
) -> tuple[ndarray, ndarray]:
    """h and g in h = r − g t + P h, within each of the `classes`; 0 in states whose class is −1.

    h is 0 in the first state of a class, and the class's gain takes its place among the unknowns.
    """
    inside = np.flatnonzero(classes >= 0)
    values, gains, rows = np.zeros(len(classes)), np.zeros(len(classes)), np.arange(len(inside))
    _, first, label = np.unique(classes[inside], return_index=True, return_inverse=True)
    A = sparse.eye_array(len(inside), format="csr") - chain[inside][:, inside]
    others = sparse.diags_array(1.0 * (first[label] != rows))
    A = A @ others + sparse.csr_array((time[inside], (rows, first[label])), A.shape)
    x = linear_solve(A, reward[inside], None)
    # A solve is exact only beside its largest unknown, and the bias can dwarf the gain.
    if abs(error := reward[inside] - A @ x).max(initial=0) > 1e3 * TOLERANCE * abs(x[first]).max(initial=0):
        x += linear_solve(A, error, None)
    values[inside], gains[inside] = others @ x, x[first[label]]
    return values, gains


def drift(chain: sparse.csr_array, reward: ndarray, classes: ndarray) -> ndarray:
    """(S,): 1 in the closed `classes` that gain in the long run, −1 in those that lose, and 0 elsewhere."""
    gain, size = (_class_gains(chain, r, np.ones(len(r)), classes)[1] for r in (reward, abs(reward)))
    return np.sign(gain) * (abs(gain) > 100 * TOLERANCE * size)


def totals(mdp: MDP, policy: ndarray, guess: ndarray | None = None) -> ndarray:
    """A policy's expected total of discounted rewards. A `guess` at it may speed the solve.

    It is ±∞ where the policy may gain or lose for ever, and NaN where it may do both.
    """
    chain, reward = chain_of(mdp, policy)
    if mdp.discount.max(initial=0) < 1 and mdp.goal is None:
        return linear_solve(_until_closed(chain, np.zeros(mdp.states, bool)), reward, guess)
    classes = cycles.closed_classes(chain)
    closed = classes >= 0  # where staying for ever, unpaid, is worth 0
    values = linear_solve(_until_closed(chain, closed), reward * ~closed, guess)
    paid = closed & (reward != 0)
    if mdp.goal is not None:
        values[cycles.reachable(chain.T, (closed | mdp.terminal) & ~mdp.goal)] = -np.inf
    elif paid.any():
        sign = drift(chain, reward, classes)
        rises, falls = (cycles.reachable(chain.T, paid & side) for side in (sign >= 0, sign <= 0))
        values = np.select([rises & falls, rises, falls], [np.nan, np.inf, -np.inf], values)
    return values


def bias_and_gain(mdp: MDP, policy: ndarray) -> tuple[ndarray, ndarray]:
    """A policy's bias, and its long-run reward per unit of time from each state. An ending earns 0.

    If no episode can end, only differences of the bias matter, and the first state's is taken from all.
    """
    chain, reward = chain_of(mdp, policy)
    time, classes = chooser(mdp, policy) @ mdp.mean_time.ravel(), cycles.closed_classes(chain)
    closed, continuing = classes >= 0, not (mdp.ends.any() or mdp.terminal.any())
    if continuing and len(np.unique(classes[closed])) == 1:
        return _class_gains(chain, reward, time, np.zeros_like(classes))
    values, gains = _class_gains(chain, reward, time, classes)
    values -= _class_gains(chain, values * time, time, classes)[1]  # its mean over time is then 0
    A = _until_closed(chain, closed)
    gains = linear_solve(A, gains, None)
    values = linear_solve(A, np.where(closed, values, reward - gains * time), None)
    return values - continuing * values[0], gains
