"""A finite MDP as a task for PyTorch agents, which see each state's features."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from deeprl.envs.encoding import Encoding
from deeprl.envs.spaces import Codec
from deeprl.envs.task import Interest, Task
from deeprl.finite.features import state_features
from deeprl.finite.mdp import MDP
from deeprl.streaming import compiled
from deeprl.streaming.compiled import uniform
from deeprl.streaming.world import World, episodic, first_state, transition, world_of

AVERAGE_DISCOUNT = 0.99  # for a step of the usual length, in place of the average criterion
SHORTEST, LONGEST = 50, 1000  # of the episodes into which a process is cut


class ModelTask(Task):
    """An agent has one discount, so an edge with a smaller one ends the episode with some chance.

    Attributes:
        mdp: as it is scored. `learned` is the same problem as it is simulated.
        rows: each state's observation.
    """

    encoding: Encoding

    def __init__(self, mdp: MDP, restarts: bool, interest: Interest | None, from_start: bool) -> None:
        self.mdp, self.interest, self.from_start = mdp, interest, from_start
        self.encoding, self.rows = state_features(mdp)
        learned = episodic(mdp, anywhere=False)
        if mdp.average:
            lengths = mdp.time / np.average(mdp.time, weights=mdp.probability)
            learned = replace(learned, discount=~learned.ends * AVERAGE_DISCOUNT**lengths)
        self.learned, self.world = learned, world_of(learned)
        self.discount = float(learned.discount.max())
        allowed = mdp.available | mdp.terminal[:, None]
        bounds = spaces.Box(-np.inf, np.inf, self.rows.shape[1:])
        self.codec = Codec(bounds, spaces.Discrete(mdp.actions), masked=not allowed.all())
        if self.codec.masked:
            self.rows = np.hstack([self.rows, allowed], dtype=np.float32)
        horizon = int(np.clip(3 / max(1 - self.discount, 1e-9), SHORTEST, LONGEST))
        self.time_limit = horizon if restarts or not learned.ends.any() else None
        self.is_stock, self.vector, self.close = True, 0, lambda: None
        self.fast = "a finite MDP"


def _begin(world: World, which: ndarray, state: ndarray, streams: ndarray) -> None:
    for k in which:
        state[k] = first_state(world, streams[k])


def _step(
    world: World,
    discount: float,
    actions: ndarray,
    active: ndarray,
    state: ndarray,
    streams: ndarray,
    out: ndarray,
) -> None:
    """`out` gets each reward, and whether the episode terminated."""
    for k in range(len(state)):
        if active[k]:
            edge = transition(world, state[k], actions[k], streams[k])[0]
            state[k], out[0, k] = world.next_state[edge], world.reward[edge]
            out[1, k] = uniform(streams[k]) * discount >= world.discount[edge]


begin, step = compiled.kernel(_begin, _begin), compiled.kernel(_step, _step)


class ModelSimulators:
    def __init__(self, task: ModelTask, count: int) -> None:
        self.task, self.success = task, np.full(count, np.nan)
        self.state, self.age = np.zeros((2, count), np.int64)
        self.streams = np.zeros((count, 1), np.int64)

    def reset(self, which: Sequence[int], seeds: Sequence[int] | None = None) -> None:
        chosen = np.array(which, np.int64)
        if seeds is not None:
            self.streams[chosen] = compiled.streams(seeds)
        begin(self.task.world, chosen, self.state, self.streams)
        self.age[chosen], self.obs = 0, self.task.rows[self.state]

    def step(self, actions: ndarray, active: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        task, out, chosen = self.task, np.zeros((2, len(active))), actions[:, 0].astype(np.int64)
        step(task.world, task.discount, chosen, active, self.state, self.streams, out)
        self.age += active
        self.obs = task.rows[self.state]
        return out[0], out[1] > 0, active & (self.age == task.time_limit)

    def close(self) -> None:
        pass
