"""A finite MDP in the form that kernels sample from."""

from typing import NamedTuple

import numpy as np

from deeprl.finite.mdp import MDP
from deeprl.streaming.compiled import draw, jitable


class World(NamedTuple):
    actions: int
    offsets: np.ndarray
    cumulative: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    time: np.ndarray
    discount: np.ndarray
    ends: np.ndarray
    starts: np.ndarray


def world_of(mdp: MDP) -> World:
    arrays = (getattr(mdp, name) for name in World._fields[1:-1])
    return World(mdp.actions, *arrays, np.cumsum(mdp.start))  # type: ignore[call-arg]


@jitable
def first_state(world: World, stream: np.ndarray) -> int:
    return draw(world.starts, 0, len(world.starts), stream)


@jitable
def transition(world: World, state: int, action: int, stream: np.ndarray) -> tuple[int, int]:
    """The edge taken and the next state, which starts a new episode if the edge ends one."""
    pair = state * world.actions + action
    edge = draw(world.cumulative, world.offsets[pair], world.offsets[pair + 1], stream)
    return edge, first_state(world, stream) if world.ends[edge] else world.next_state[edge]
