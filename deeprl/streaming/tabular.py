"""The engine that feeds a tabular rule: from a known model, or one outside transition at a time."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy import ndarray

from deeprl import rules
from deeprl.naming import resolve
from deeprl.settings import StepSize, Tabular
from deeprl.streaming.compiled import jitable, kernel, records, streams
from deeprl.streaming.tabular_rules import Move, Settings, Tables, choose
from deeprl.streaming.world import World, first_state, transition

Rule = Callable[[Tables, Settings, Move, int], None]


@jitable
def _of_run(T: Tables, k: int) -> Tables:
    return Tables(T.P[k], T.V[k], T.mean_V[k], T.visits[k], T.pair_visits[k], T.updates[k], T.gain[k])


@jitable
def _observe(t: Tables, p: Settings, m: Move, time: float) -> Move:
    """Count the move and, under the average criterion, restate it as r − g·t with a discount of η."""
    t.pair_visits[m.state, m.action] += 1
    if not p.average:
        return m
    if m.greedy:
        # V(j) − V(i) telescopes along a greedy path, and corrects for where exploration has led.
        t.gain[2] += 1
        rate = rules.averaging_rate(t.gain[2], 1.0)
        t.gain[0] += rate * (m.reward + m.next_value - t.V[m.state] - t.gain[0])
        t.gain[1] += rate * (time - t.gain[1])
    excess = rules.average_reward(m.reward, t.gain[0] / t.gain[1], time)
    return Move(m.state, m.action, m.greedy, excess, p.eta, m.next_value)


@jitable
def _average(t: Tables, p: Settings, state: int) -> None:
    rate = rules.averaging_rate(t.visits[state], p.recency) if p.averages else 1.0
    t.mean_V[state] += rate * (t.V[state] - t.mean_V[state])


@cache
def _compile(rule: Rule) -> tuple[Callable[..., None], Callable[..., int]]:
    def simulate(
        world: World, T: Tables, S: ndarray, rng: ndarray, at: ndarray, begin: int, end: int
    ) -> None:
        for k in range(len(rng)):
            t, p = _of_run(T, k), S[k]
            state, until_restart, stream = at[k, 0], at[k, 1], rng[k]
            for step in range(begin + 1, end + 1):
                if until_restart == 0:
                    state, until_restart = first_state(world, stream), int(p.restart)
                action, greedy = choose(t, p.explore, state, step, stream)
                edge, following = transition(world, state, action, stream)
                move = Move(state, action, greedy, world.reward[edge], world.discount[edge], t.V[following])
                rule(t, p, _observe(t, p, move, world.time[edge]), step)
                _average(t, p, state)
                # An absorbing state that pays has a value to learn, but one step an episode is enough.
                state, until_restart = following, 0 if world.absorbing[state] else until_restart - 1
            at[k, 0], at[k, 1] = state, until_restart

    def react(T: Tables, S: ndarray, rng: ndarray, at: ndarray, k: int, step: int, seen: tuple) -> int:
        """Learn from what the last action led to, if there was one, and choose the next."""
        t, p = _of_run(T, k), S[k]
        reward, discount, arrived, state = seen
        if step:
            move = Move(at[k, 0], at[k, 1], at[k, 2] == 1, reward, discount, t.V[arrived])
            rule(t, p, _observe(t, p, move, 1.0), step)
            _average(t, p, move.state)
        action, greedy = choose(t, p.explore, state, step + 1, rng[k])
        at[k, 0], at[k, 1], at[k, 2] = state, action, greedy
        return action

    return kernel(simulate, rule), kernel(react, rule)


class TabularLearner:
    """A stack of runs of one tabular rule."""

    def __init__(
        self,
        settings: Tabular,
        available: ndarray,
        discount: float | None,
        seeds: Sequence[int],
        restart: int | None = None,
    ) -> None:
        """`discount` is the largest, which sets the critic's pace; None means the average criterion."""
        runs, shape, e = len(seeds), (len(seeds), *available.shape), settings.explore
        self.available = available
        self.tables = Tables(
            P=np.tile(np.where(available, 0.0, -np.inf), (runs, 1, 1)),
            V=np.zeros(shape[:2]),
            mean_V=np.zeros(shape[:2]),
            visits=np.zeros(shape[:2], np.int64),
            pair_visits=np.zeros(shape, np.int64),
            updates=np.zeros(shape[:2], np.int64),
            gain=np.tile([0.0, 1, 0], (runs, 1)),
        )
        contraction = settings.eta if discount is None or discount > 1 - 1e-9 else discount

        def step_sizes(s: StepSize) -> ndarray:
            scale = s.scale or 6 / (1 - contraction)
            by_visit, log = s.by == "visit", s.schedule == "log"
            return records(runs, lr=s.lr, scale=scale, power=s.power, by_visit=by_visit, log=log)

        self.settings = records(
            runs,
            actor=step_sizes(settings.actor or settings.critic),
            critic=step_sizes(settings.critic),
            explore=records(
                runs,
                rule=("geometric", "algebraic", "boltzmann").index(e.rule),
                by_visit=e.by == "visit",
                others=e.among == "others",
                log_decay=np.log(np.maximum(e.decay, 1e-300)),
                **{name: getattr(e, name) for name in ("epsilon", "scale", "power", "temperature")},
            ),
            greedy_critic=settings.greedy_critic,
            bound=settings.bound or np.inf,
            average=discount is None,
            eta=settings.eta,
            averages=settings.averaging is not None,
            recency=settings.averaging or 0,
            restart=restart or 2**62,
        )
        self.streams = streams(seeds)
        self.position = np.zeros((runs, 3), np.int64)
        self._simulate, self._react = _compile(resolve(settings.rule, "algo.rule"))

    def simulate(self, world: World, begin: int, end: int) -> None:
        self._simulate(world, self.tables, self.settings, self.streams, self.position, begin, end)

    def react(self, run: int, step: int, reward: float, discount: float, arrived: int, state: int) -> int:
        """Step number `step` led to `arrived`; returns the action for `state`, the same or a fresh start."""
        seen = (reward, discount, arrived, state)
        return self._react(self.tables, self.settings, self.streams, self.position, run, step, seen)

    def arrays(self) -> dict[str, ndarray]:
        """Everything that changes, by reference."""
        return self.tables._asdict() | {"streams": self.streams, "position": self.position}

    def policy(self) -> ndarray:
        """(runs, S) greedy actions, −1 in terminal states."""
        return np.where(self.tables.P.max(-1) > -np.inf, self.tables.P.argmax(-1), -1)
