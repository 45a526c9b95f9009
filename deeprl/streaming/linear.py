"""The engine that feeds a linear rule with the behaviour policy's transitions."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from deeprl import rules
from deeprl.finite.problems import Problem
from deeprl.naming import resolve
from deeprl.seeding import generator
from deeprl.settings import Linear
from deeprl.streaming.compiled import draw, jitable, kernel, records, streams
from deeprl.streaming.linear_rules import Rates, Step, Weights, dot
from deeprl.streaming.world import World, first_state, transition, world_of

DIVERGED = 1e20  # a weight this large stops its run
CHECK_EVERY = 256


class Setting(NamedTuple):
    """What stays fixed while learning."""

    features: ndarray  # (runs, S, F)
    actor_features: ndarray
    behavior: ndarray  # (S, A)
    cumulative_behavior: ndarray
    interest: ndarray
    target: ndarray  # ignored if `controls`
    emphasis: ndarray  # the target's, for scoring only
    controls: bool
    scores_trace: bool


class Progress(NamedTuple):
    """What a run carries from step to step, besides its weights."""

    stream: ndarray
    position: ndarray  # state and action
    last_trace: ndarray  # in each state
    error: ndarray  # the sum of |estimate − m(S_t)| and the number of terms
    diverged_at: ndarray
    pi: ndarray  # room for π(· | S_t) and π(· | S_t+1)


@jitable
def _softmax(theta: ndarray, x: ndarray, out: ndarray) -> None:
    top, total = -np.inf, 0.0
    for a in range(len(out)):
        out[a] = dot(theta[a], x)
        top = max(top, out[a])
    for a in range(len(out)):
        out[a] = np.exp(out[a] - top)
        total += out[a]
    for a in range(len(out)):
        out[a] /= total


@jitable
def _bounded(w: Weights) -> bool:
    total = dot(w.m, w.m) + dot(w.v, w.v)
    for a in range(len(w.q)):
        total += dot(w.q[a], w.q[a]) + dot(w.theta[a], w.theta[a])
    return total < DIVERGED**2


@jitable
def _rates(p: Any, t: int) -> Rates:
    critics = rules.polynomial_decay(1.0, t, p.scale, p.power) if p.power else 1.0
    actor = rules.polynomial_decay(p.actor_lr, t, p.scale, p.actor_power) if p.actor_power else p.actor_lr
    return Rates(p.lr * critics, p.emphasis_lr * critics, actor, p.ridge, p.h_penalty, p.lam, p.radius)


@cache
def _compile(rule: Callable[[Step, Weights, Rates], None]) -> Callable[..., None]:
    def advance(
        world: World, on: Setting, W: Weights, at: Progress, P: ndarray, begin: int, end: int
    ) -> None:
        for k in range(len(P)):
            if at.diverged_at[k]:
                continue
            w = Weights(W.m[k], W.m_aux[k], W.v[k], W.v_aux[k], W.q[k], W.q_aux[k], W.theta[k], W.trace[k])
            X, actor_X, stream, p = on.features[k], on.actor_features[k], at.stream[k], P[k]
            s, a, error = at.position[k, 0], at.position[k, 1], at.error[k, 0]
            if begin == 0:
                s = first_state(world, stream)
                a = draw(on.cumulative_behavior[s], 0, world.actions, stream)
                w.trace[0] = on.interest[s]
            for t in range(begin, end):
                edge, s2 = transition(world, s, a, stream)
                a2 = draw(on.cumulative_behavior[s2], 0, world.actions, stream)
                pi, next_pi = on.target[s], on.target[s2]
                if on.controls:
                    pi, next_pi = at.pi[k, 0], at.pi[k, 1]
                    _softmax(w.theta, actor_X[s], pi)
                    _softmax(w.theta, actor_X[s2], next_pi)
                rho, next_rho = pi[a] / on.behavior[s, a], next_pi[a2] / on.behavior[s2, a2]
                estimate = w.trace[0] if on.scores_trace else dot(w.m, X[s])
                error += abs(estimate - on.emphasis[s])
                at.last_trace[k, s] = w.trace[0]
                reward, discount = world.reward[edge], world.discount[edge]
                i, i2 = on.interest[s], on.interest[s2]
                step = Step(X[s], X[s2], actor_X[s], pi, a, a2, reward, discount, rho, next_rho, i, i2)
                rule(step, w, _rates(p, t))
                w.trace[0] = rules.followon(i2, discount, rho, w.trace[0])
                s, a = s2, a2
                if (t + 1) % CHECK_EVERY == 0 and not _bounded(w):
                    at.diverged_at[k] = t + 1
                    break
            at.position[k, 0], at.position[k, 1] = s, a
            at.error[k, 0] = error
            at.error[k, 1] += end - begin

    return kernel(advance, rule)


class LinearLearner:
    """A stack of runs of one linear rule on one problem."""

    def __init__(self, settings: Linear, problem: Problem, seeds: Sequence[int]) -> None:
        runs, (states, actions) = len(seeds), problem.behavior.shape
        self.world = world_of(problem.mdp)
        self.setting = Setting(
            np.array([problem.features(seed) for seed in seeds], np.float64),
            np.array([problem.actor_features(seed) for seed in seeds], np.float64),
            problem.behavior,
            problem.behavior.cumsum(1),
            problem.interest,
            problem.target.copy(),
            problem.emphasis(problem.target),
            "policy" in settings.learns,
            "trace" in settings.learns,
        )
        size, actor_size = self.setting.features.shape[-1], self.setting.actor_features.shape[-1]

        def normal(purpose: str, std: float, *shape: int) -> ndarray:
            return np.array([generator(seed, purpose).normal(0, std, shape) for seed in seeds])

        std, m_std = settings.init_std, settings.emphasis_init_std
        m = normal("m", std if m_std is None else m_std, size)
        v, q = normal("v", std, size), normal("q", std, actions, size)
        if problem.initial_values is not None:
            v[:] = problem.initial_values
        theta, zeros = np.zeros((runs, actions, actor_size)), np.zeros_like
        self.weights = Weights(m, zeros(m), v, zeros(v), q, zeros(q), theta, np.zeros((runs, 1)))
        self.progress = Progress(
            stream=streams(seeds),
            position=np.zeros((runs, 2), np.int64),
            last_trace=np.zeros((runs, states)),
            error=np.zeros((runs, 2)),
            diverged_at=np.zeros(runs, np.int64),
            pi=np.zeros((runs, 2, actions)),
        )
        names = (*Rates._fields, "scale", "power", "actor_power")
        self.parameters = records(runs, **{name: getattr(settings, name) for name in names})
        self._advance = _compile(resolve(settings.rule, "algo.rule"))
        self.step = 0

    def advance(self, step: int) -> None:
        self._advance(self.world, self.setting, self.weights, self.progress, self.parameters, self.step, step)
        self.step = step

    def check(self) -> None:
        """Mark the runs that have diverged since the kernel last looked."""
        w, diverged_at = self.weights, self.progress.diverged_at
        size = sum(np.square(x).reshape(len(x), -1).sum(1) for x in (w.m, w.v, w.q, w.theta))
        diverged_at[(diverged_at == 0) & ~(size < DIVERGED**2)] = self.step

    def arrays(self) -> dict[str, ndarray]:
        """Everything that changes, by reference."""
        return self.weights._asdict() | self.progress._asdict()

    def emphasis(self) -> ndarray:
        """(runs, S). For a trace, its value at the last visit."""
        if self.setting.scores_trace:
            return self.progress.last_trace
        return np.einsum("rsf,rf->rs", self.setting.features, self.weights.m)

    def state_values(self) -> ndarray:
        return np.einsum("rsf,rf->rs", self.setting.features, self.weights.v)

    def action_values(self) -> ndarray:
        return np.einsum("rsf,raf->rsa", self.setting.features, self.weights.q)
