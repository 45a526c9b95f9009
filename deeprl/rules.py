"""The learning rules, each written once as plain arithmetic.

Predictions go in; errors and coefficients come out. PyTorch calls these functions on tensors, and
the streaming learners compile them with Numba and call them on scalars. A *coefficient* multiplies
the gradient of a prediction: for a linear model, its feature vector.

`discount` is always that of the transition, so it is 0 where an episode terminates. `rho` is π/μ.

The papers: Sutton et al., 2009 (GTD2 and TDC); Sutton, Mahmood and White, 2016 (emphatic TD); Imani,
Graves and White, 2018 (ACE); Zhang, Liu, Yao and Whiteson, 2020 (GEM, GQ2 and COF-PAC); Ghiassian et al.,
2020 (TDRC); and Gosavi (the bounded actor-critic).
"""

from typing import Any

Value = Any  # a float, an array or a tensor


def td_error(reward: Value, discount: Value, next_value: Value, value: Value) -> Value:
    """δ = R + γ v(S') − v(S). With ρ' q(S', A') as the next value, this is GQ2's error."""
    return reward + discount * next_value - value


def followon(interest: Value, discount: Value, rho: Value, previous: Value) -> Value:
    """M' = i(S') + γ ρ M: the follow-on trace (Sutton et al., 2016), and a sample of the emphasis."""
    return interest + discount * rho * previous


def emphasis_error(interest: Value, discount: Value, rho: Value, m: Value, next_m: Value) -> Value:
    """δ̄ = i(S') + γ ρ m(S) − m(S'): GEM's error (Zhang et al., 2020)."""
    return followon(interest, discount, rho, m) - next_m


def ace_weight(interest: Value, trace: Value, lam: Value) -> Value:
    """(1 − λ) i + λ M (Imani et al., 2018)."""
    return (1 - lam) * interest + lam * trace


def gradient_td(error: Value, h: Value, carry: Value) -> tuple[Value, Value, Value]:
    """GTD2's shape (Sutton et al., 2009), which GEM and GQ2 share.

    `h` is the auxiliary estimate of `error`.
    `carry` is the factor on the bootstrapped prediction inside `error`: γρ for GEM and GQ2.
    Returns the coefficients of the prediction being fitted, the bootstrapped one, and h.
    """
    return h, -carry * h, error - h


def corrected_td(error: Value, h: Value, carry: Value) -> tuple[Value, Value, Value]:
    """TDC's shape (Sutton et al., 2009): `gradient_td` with the sampled error on the fitted prediction."""
    return error, -carry * h, error - h


def semi_gradient(error: Value, h: Value, carry: Value) -> tuple[Value, Value, Value]:
    """TD's shape: only the prediction being fitted moves."""
    return error, 0 * carry, 0 * h


def safeguard(norm: float, radius: float) -> float:
    """Γ, which shrinks the actor's step while a critic's weights are longer than C₀ (Zhang et al., 2020)."""
    return 1.0 if norm < radius else (1 + radius) / (1 + norm)


def bounded_actor(error: Value, preference: Value) -> Value:
    """δ − P(i, a): the preference tracks the TD error, so it cannot outgrow it (Gosavi, eq. 3)."""
    return error - preference


def average_reward(reward: Value, gain: Value, time: Value) -> Value:
    """r − g t: the reward in excess of the long-run rate, for semi-Markov problems."""
    return reward - gain * time


def averaging_rate(count: float, recency: float) -> float:
    """The step of a running average that weights the k-th of `count` iterates by about k^recency."""
    return (recency + 1) / (count + recency)


def linear_decay(rate: Value, progress: float, hold: float) -> Value:
    """`rate` until a fraction `hold` of training, then a straight line to 0 at its end."""
    return rate * max(0.0, min(1.0, (1 - progress) / (1 - hold)))


def polynomial_decay(rate: Value, count: Value, scale: Value, power: Value) -> Value:
    """rate · (1 + count / scale)^−power. Power 1 gives A / (k + B), with A = rate · scale."""
    return rate * (1 + count / scale) ** -power
