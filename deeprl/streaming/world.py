"""A finite MDP in the form that kernels sample from."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deeprl.finite import chains, cycles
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
    absorbing: np.ndarray


def world_of(mdp: MDP) -> World:
    arrays = (getattr(mdp, name) for name in World._fields[1:-2])
    absorbing = mdp.stays_put.all(1) & (not mdp.average)
    return World(mdp.actions, *arrays, np.cumsum(mdp.start), absorbing)  # type: ignore[call-arg]


def episodic(mdp: MDP, anywhere: bool) -> MDP:
    """`mdp` with the same values, in which an episode ends as soon as no reward can follow.

    An absorbing state that pays nothing is the usual case. Episodes do not begin in such states either.
    With `anywhere` they begin uniformly in the others, whatever the start of `mdp`.
    """
    paying = np.asarray(mdp.mean_reward.any(1))
    live = cycles.reachable(chains.chain_of(mdp, mdp.uniform_policy)[0].T, paying)
    if mdp.average or not live.any():
        live = ~mdp.terminal
    start = mdp.start * live
    return replace(mdp.ending_in(~live), start=1.0 * live if anywhere or not start.any() else start)


@jitable
def first_state(world: World, stream: np.ndarray) -> int:
    return draw(world.starts, 0, len(world.starts), stream)


@jitable
def transition(world: World, state: int, action: int, stream: np.ndarray) -> tuple[int, int]:
    """The edge taken and the next state, which starts a new episode if the edge ends one."""
    pair = state * world.actions + action
    edge = draw(world.cumulative, world.offsets[pair], world.offsets[pair + 1], stream)
    return edge, first_state(world, stream) if world.ends[edge] else world.next_state[edge]
