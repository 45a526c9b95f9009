"""Exact answers for off-policy learning, by dense linear algebra.

A policy is an (S, A) array of probabilities. Leading axes on a *target* policy are batch axes for
`values`, `action_values`, `emphasis`, `objective` and `policy_gradient`. Fixed points are returned
as weights; where features are redundant, compare `features @ weights`.

The functions share these arguments:
    policy: (S, A) the target policy π; for `stationary`, the policy that acts.
    behavior: (S, A) the behaviour policy μ.
    d: (S,) the stationary distribution of μ, and D its diagonal matrix.
    interest: (S,) how much each state matters, i.
    features: (S, F) a row for each state, X.
    theta: (A, F) the weights of a softmax policy.
    ridge: η, the weight of the penalty on the squared norm of the solution.
"""

import numpy as np
from numpy import ndarray

from deeprl.finite.mdp import MDP


def transitions(mdp: MDP, policy: ndarray) -> ndarray:
    """γP_π, (S, S)."""
    kernel = mdp.discounted.toarray().reshape(mdp.states, mdp.actions, mdp.states)
    return np.einsum("...sa,saj->...sj", policy, kernel)


def _laplacian(mdp: MDP, policy: ndarray) -> ndarray:
    return np.eye(mdp.states) - transitions(mdp, policy)


def stationary(mdp: MDP, policy: ndarray) -> ndarray:
    """d: the long-run share of steps spent in each state, with episodes following one another."""
    kernel = mdp.kernel(~mdp.ends).toarray().reshape(mdp.states, mdp.actions, -1)
    chain = np.einsum("sa,saj->sj", policy, kernel + mdp.mean(mdp.ends)[..., None] * mdp.start)
    system = np.vstack([chain.T - np.eye(mdp.states), np.ones(mdp.states)])
    return np.linalg.lstsq(system, np.eye(mdp.states + 1)[-1], rcond=None)[0]


def values(mdp: MDP, policy: ndarray) -> ndarray:
    """v = (I − γP_π)⁻¹ r_π."""
    return np.linalg.solve(_laplacian(mdp, policy), (policy * mdp.mean_reward).sum(-1)[..., None])[..., 0]


def action_values(mdp: MDP, policy: ndarray) -> ndarray:
    """q = r + γPv."""
    return mdp.mean_reward + (values(mdp, policy) @ mdp.discounted.toarray().T).reshape(policy.shape)


def emphasis(mdp: MDP, policy: ndarray, d: ndarray, interest: ndarray) -> ndarray:
    """m = D⁻¹(I − γP_πᵀ)⁻¹ D i, where `d` is the behaviour policy's stationary distribution."""
    return np.linalg.solve(_laplacian(mdp, policy).swapaxes(-1, -2), (d * interest)[:, None])[..., 0] / d


def emphasis_operator(mdp: MDP, policy: ndarray, d: ndarray, interest: ndarray, y: ndarray) -> ndarray:
    """i + γD⁻¹P_πᵀD y for an (S,) estimate `y`. Its fixed point is the emphasis."""
    return interest + transitions(mdp, policy).T @ (d * y) / d


def objective(mdp: MDP, policy: ndarray, d: ndarray, interest: ndarray) -> ndarray:
    """J = Σ d(s) i(s) v_π(s), the excursion objective."""
    return values(mdp, policy) @ (d * interest)


def softmax_policy(features: ndarray, theta: ndarray) -> ndarray:
    """π(a | s) ∝ exp(x(s)ᵀθ_a), for (S, F) features and (A, F) weights."""
    logits = features @ theta.swapaxes(-1, -2)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def policy_gradient(mdp: MDP, features: ndarray, theta: ndarray, d: ndarray, interest: ndarray) -> ndarray:
    """∇J = Σ d(s) m(s) Σ_a q(s, a) ∇π(a | s) for `softmax_policy`, shaped like `theta`."""
    policy = softmax_policy(features, theta)
    q = action_values(mdp, policy)
    advantage = q - (policy * q).sum(-1, keepdims=True)
    weight = d * emphasis(mdp, policy, d, interest)
    return (weight[..., None] * policy * advantage).swapaxes(-1, -2) @ features


def _ridge_solution(A: ndarray, C: ndarray, b: ndarray, ridge: float) -> ndarray:
    """(AᵀC⁻¹A + ηI)⁻¹AᵀC⁻¹b, as a least-squares problem so as not to square A's conditioning."""
    scales, basis = np.linalg.eigh(C)
    kept = scales > 1e-12 * scales.max()
    whiten = (basis[:, kept] / np.sqrt(scales[kept])).T
    system = np.vstack([whiten @ A, np.sqrt(ridge) * np.eye(len(A))])
    return np.linalg.lstsq(system, np.concatenate([whiten @ b, np.zeros(len(A))]), rcond=1e-12)[0]


def td_fixed_point(mdp: MDP, policy: ndarray, d: ndarray, features: ndarray, ridge: float = 0.0) -> ndarray:
    """Where TD(0) settles if it is stable; with a ridge, where regularised GTD2 does."""
    weighted = features.T * d
    A, b = weighted @ _laplacian(mdp, policy) @ features, weighted @ (policy * mdp.mean_reward).sum(1)
    return _ridge_solution(A, weighted @ features, b, ridge)


def etd_fixed_point(mdp: MDP, policy: ndarray, d: ndarray, interest: ndarray, features: ndarray) -> ndarray:
    """ETD(0)'s fixed point: TD's, with states weighted by d·m."""
    return td_fixed_point(mdp, policy, d * emphasis(mdp, policy, d, interest), features)


def gem_fixed_point(
    mdp: MDP, policy: ndarray, d: ndarray, interest: ndarray, features: ndarray, ridge: float = 0.0
) -> ndarray:
    """A = Xᵀ(I − γP_πᵀ)DX, C = XᵀDX, b = XᵀDi."""
    weighted = d[:, None] * features
    A = features.T @ _laplacian(mdp, policy).T @ weighted
    return _ridge_solution(A, features.T @ weighted, weighted.T @ interest, ridge)


def gq2_fixed_point(
    mdp: MDP, policy: ndarray, behavior: ndarray, features: ndarray, ridge: float = 0.0
) -> ndarray:
    """(A, F) weights: each action has its own copy of the (S, F) state features."""
    Z = np.einsum("sf,ab->sabf", features, np.eye(mdp.actions)).reshape(policy.size, -1)
    following = (mdp.discounted.toarray()[..., None] * policy).reshape(policy.size, policy.size)
    weighted = Z.T * (stationary(mdp, behavior)[:, None] * behavior).ravel()
    A, b = weighted @ (Z - following @ Z), weighted @ mdp.mean_reward.ravel()
    return _ridge_solution(A, weighted @ Z, b, ridge).reshape(mdp.actions, -1)
