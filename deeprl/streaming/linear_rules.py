"""Linear learners, one transition at a time. Each public rule is an `algo`.

A rule takes the transition, the run's weights and the current rates, and updates the weights in
place. The engine advances the follow-on trace afterwards, so `w.trace[0]` is M_t inside a rule.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from deeprl import rules
from deeprl.streaming.compiled import jitable


class Step(NamedTuple):
    x: ndarray  # the critics' features of S_t
    next_x: ndarray
    actor_x: ndarray
    pi: ndarray  # π(· | S_t)
    action: int
    next_action: int
    reward: float
    discount: float  # 0 if the episode ended, and then S_t+1 starts the next one
    rho: float
    next_rho: float
    interest: float
    next_interest: float


class Weights(NamedTuple):
    m: ndarray  # (F,) emphasis: the paper's w
    m_aux: ndarray  # κ
    v: ndarray  # (F,) state values: ν
    v_aux: ndarray  # h
    q: ndarray  # (A, F) action values: u
    q_aux: ndarray  # κ̃
    theta: ndarray  # (A, actor's F) softmax policy
    trace: ndarray  # (1,) follow-on trace


class Rates(NamedTuple):
    lr: float
    emphasis_lr: float
    actor_lr: float
    ridge: float
    h_penalty: float
    lam: float
    radius: float


@jitable
def dot(a: ndarray, b: ndarray) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@jitable
def add(weights: ndarray, coefficient: float, features: ndarray) -> None:
    for k in range(len(weights)):
        weights[k] += coefficient * features[k]


@jitable
def _shrink(weights: ndarray, amount: float) -> None:
    if amount:
        add(weights, -amount, weights)


@jitable
def _norm(matrix: ndarray) -> float:
    total = 0.0
    for k in range(len(matrix)):
        total += dot(matrix[k], matrix[k])
    return np.sqrt(total)


@jitable
def _emphasis_error(t: Step, w: Weights) -> float:
    return rules.emphasis_error(t.next_interest, t.discount, t.rho, dot(w.m, t.x), dot(w.m, t.next_x))


@jitable
def _td_error(t: Step, w: Weights) -> float:
    return rules.td_error(t.reward, t.discount, dot(w.v, t.next_x), dot(w.v, t.x))


@jitable
def followon(t: Step, w: Weights, r: Rates) -> None:
    """No weights: the estimate is the trace itself."""


@jitable
def semi_gradient_emphasis(t: Step, w: Weights, r: Rates) -> None:
    """w += αδ̄x'."""
    add(w.m, r.lr * _emphasis_error(t, w), t.next_x)


@jitable
def _gem(t: Step, w: Weights, lr: float, ridge: float) -> None:
    fitted, bootstrapped, aux = rules.gradient_td(
        _emphasis_error(t, w), dot(w.m_aux, t.next_x), t.discount * t.rho
    )
    _shrink(w.m, lr * ridge)
    add(w.m, lr * fitted, t.next_x)
    add(w.m, lr * bootstrapped, t.x)
    add(w.m_aux, lr * aux, t.next_x)


@jitable
def gem(t: Step, w: Weights, r: Rates) -> None:
    """κ += α(δ̄ − x'ᵀκ)x';  w += α[(x' − γρx)(x'ᵀκ) − ηw]."""
    _gem(t, w, r.lr, r.ridge)


@jitable
def td(t: Step, w: Weights, r: Rates) -> None:
    """ν += αρδx."""
    add(w.v, r.lr * t.rho * _td_error(t, w), t.x)


@jitable
def etd(t: Step, w: Weights, r: Rates) -> None:
    """ν += αMρδx."""
    add(w.v, r.lr * w.trace[0] * t.rho * _td_error(t, w), t.x)


@jitable
def gem_etd(t: Step, w: Weights, r: Rates) -> None:
    """ν += α(wᵀx)ρδx, with w from GEM."""
    add(w.v, r.lr * dot(w.m, t.x) * t.rho * _td_error(t, w), t.x)
    _gem(t, w, r.emphasis_lr, r.ridge)


@jitable
def gtd2(t: Step, w: Weights, r: Rates) -> None:
    """h += α(ρδ − xᵀh)x;  ν += α[ρ(x − γx')(xᵀh) − ην]."""
    fitted, bootstrapped, aux = rules.gradient_td(t.rho * _td_error(t, w), dot(w.v_aux, t.x), t.discount)
    _shrink(w.v, r.lr * r.ridge)
    add(w.v, r.lr * t.rho * fitted, t.x)
    add(w.v, r.lr * t.rho * bootstrapped, t.next_x)
    add(w.v_aux, r.lr * aux, t.x)


@jitable
def tdrc(t: Step, w: Weights, r: Rates) -> None:
    """ν += αρ[δx − γ(xᵀh)x'];  h += α[(ρδ − xᵀh)x − βh]."""
    fitted, bootstrapped, aux = rules.corrected_td(
        t.rho * _td_error(t, w), dot(w.v_aux, t.x), t.discount * t.rho
    )
    add(w.v, r.lr * fitted, t.x)
    add(w.v, r.lr * bootstrapped, t.next_x)
    _shrink(w.v_aux, r.lr * r.h_penalty)
    add(w.v_aux, r.lr * aux, t.x)


@jitable
def gq2(t: Step, w: Weights, r: Rates) -> None:
    """κ̃ += α(δ − zᵀκ̃)z;  u += α[(z − γρ'z')(zᵀκ̃) − ηu], where z is x in the action's row."""
    q, next_q, q_aux = w.q[t.action], w.q[t.next_action], w.q_aux[t.action]
    error = rules.td_error(t.reward, t.discount, t.next_rho * dot(next_q, t.next_x), dot(q, t.x))
    fitted, bootstrapped, aux = rules.gradient_td(error, dot(q_aux, t.x), t.discount * t.next_rho)
    for action in range(len(w.q)):
        _shrink(w.q[action], r.lr * r.ridge)
    add(q, r.lr * fitted, t.x)
    add(next_q, r.lr * bootstrapped, t.next_x)
    add(q_aux, r.lr * aux, t.x)


@jitable
def _actor_critic(t: Step, w: Weights, r: Rates, weight: float) -> None:
    """θ += β Γ(u) · weight · ρ (uᵀz) ∇log π(A | S), then GQ2."""
    size = r.actor_lr * rules.safeguard(_norm(w.q), r.radius) * weight * t.rho * dot(w.q[t.action], t.x)
    for action in range(len(w.theta)):
        add(w.theta[action], size * ((action == t.action) - t.pi[action]), t.actor_x)
    gq2(t, w, r)


@jitable
def linear_offpac(t: Step, w: Weights, r: Rates) -> None:
    _actor_critic(t, w, r, t.interest)


@jitable
def linear_ace(t: Step, w: Weights, r: Rates) -> None:
    _actor_critic(t, w, r, rules.ace_weight(t.interest, w.trace[0], r.lam))


@jitable
def linear_cofpac(t: Step, w: Weights, r: Rates) -> None:
    _actor_critic(t, w, r, rules.safeguard(np.sqrt(dot(w.m, w.m)), r.radius) * dot(w.m, t.x))
    _gem(t, w, r.emphasis_lr, r.ridge)
