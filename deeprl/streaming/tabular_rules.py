"""Tabular control, one transition at a time. Each public rule is an `algo`.

A rule gets the run's tables and settings, the move just made, and the step number k, from 1.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from deeprl import rules
from deeprl.streaming.compiled import jitable, uniform

Settings = Any  # a record with the fields that `TabularLearner` lists
GEOMETRIC, ALGEBRAIC, BOLTZMANN = range(3)


class Tables(NamedTuple):
    P: ndarray  # (S, A) preferences, or Q-learning's action values; −∞ where unavailable
    V: ndarray  # (S,)
    mean_V: ndarray  # V's running average
    visits: ndarray  # (S,)
    pair_visits: ndarray  # (S, A)
    updates: ndarray  # (S,) of V
    gain: ndarray  # the average-reward criterion's mean reward, mean time and number of terms


class Move(NamedTuple):
    state: int
    action: int
    greedy: bool
    reward: float  # less g·t under the average criterion
    discount: float
    next_value: float  # V(j)


@jitable
def _decayed(first: float, count: int, p: Settings) -> float:
    """first · (1 + (count − 1)/scale)^−power. A literal power compiles to far cheaper arithmetic."""
    if p.power == 1:
        return rules.polynomial_decay(first, count - 1, p.scale, 1.0)
    if p.power == 0.5:
        return rules.polynomial_decay(first, count - 1, p.scale, 0.5)
    return rules.polynomial_decay(first, count - 1, p.scale, p.power)


@jitable
def step_size(p: Settings, step: int, visits: int) -> float:
    count = visits if p.by_visit else step
    if p.log:
        return p.lr * np.log(count) / count
    return _decayed(p.lr, count, p)


@jitable
def best(row: ndarray) -> int:
    """The first of the largest entries."""
    top = 0
    for a in range(1, len(row)):
        top = a if row[a] > row[top] else top
    return top


@jitable
def _boltzmann(row: ndarray, top: float, temperature: float, u: float) -> int:
    total = 0.0
    for a in range(len(row)):
        total += np.exp((row[a] - top) / temperature)
    u *= total
    for a in range(len(row)):
        u -= np.exp((row[a] - top) / temperature)
        if u < 0:
            return a
    return best(row)


@jitable
def choose(t: Tables, p: Settings, state: int, step: int, stream: ndarray) -> tuple[int, bool]:
    """An available action, and whether it is the greedy one."""
    row, u = t.P[state], uniform(stream)
    greedy = best(row)
    t.visits[state] += 1
    count = t.visits[state] if p.by_visit else step
    if p.rule == BOLTZMANN:
        action = _boltzmann(row, row[greedy], p.temperature, u)
        return action, action == greedy
    epsilon = (
        p.epsilon * np.exp(count * p.log_decay) if p.rule == GEOMETRIC else _decayed(p.epsilon, count, p)
    )
    if u >= epsilon:
        return greedy, True
    skipped, options = greedy if p.others else -1, 0
    for a in range(len(row)):
        options += (row[a] > -np.inf) & (a != skipped)
    pick = int(uniform(stream) * options)
    for a in range(len(row)):
        pick -= (row[a] > -np.inf) & (a != skipped)
        if pick < 0:
            return a, a == greedy
    return greedy, True


@jitable
def _critic(t: Tables, p: Settings, m: Move, step: int) -> float:
    """V(i) += βδ (Gosavi, eq. 4). Returns δ."""
    error = rules.td_error(m.reward, m.discount, m.next_value, t.V[m.state])
    if m.greedy or not p.greedy_critic:
        t.updates[m.state] += 1
        t.V[m.state] += step_size(p.critic, step, t.updates[m.state]) * error
    return error


@jitable
def bounded_ac(t: Tables, p: Settings, m: Move, step: int) -> None:
    """P(i, a) += α(δ − P(i, a))."""
    alpha = step_size(p.actor, step, t.pair_visits[m.state, m.action])
    t.P[m.state, m.action] += alpha * rules.bounded_actor(_critic(t, p, m, step), t.P[m.state, m.action])


@jitable
def classic_ac(t: Tables, p: Settings, m: Move, step: int) -> None:
    """P(i, a) += αδ, projected onto [−bound, bound]."""
    alpha = step_size(p.actor, step, t.pair_visits[m.state, m.action])
    preference = t.P[m.state, m.action] + alpha * _critic(t, p, m, step)
    t.P[m.state, m.action] = min(max(preference, -p.bound), p.bound)


@jitable
def q_learning(t: Tables, p: Settings, m: Move, step: int) -> None:
    """Q(i, a) += β(r + γ max Q(j, ·) − Q(i, a)), with Q in P and its maximum in V."""
    Q = t.P[m.state]
    error = rules.td_error(m.reward, m.discount, m.next_value, Q[m.action])
    Q[m.action] += step_size(p.critic, step, t.pair_visits[m.state, m.action]) * error
    t.V[m.state] = Q[best(Q)]
    t.updates[m.state] += 1
