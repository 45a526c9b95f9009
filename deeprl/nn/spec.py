"""What an agent knows of its task and its runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from deeprl.envs.encoding import Encoding


@dataclass(frozen=True)
class Spec:
    """Observations reach an agent flattened, as (runs, batch, observations).

    Attributes:
        shape: one observation's shape, as an encoder sees it.
        actions: the number of discrete actions, or of continuous action dimensions.
        discrete: whether actions are discrete.
        discount: the training discount.
        seeds: one for each run in the stack.
        image: whether observations are images that an encoder reads.
        encoder: the class in front of each network that names none of its own.
        features: on a finite problem, the (runs, states, F) features that the critics see.
        actor_features: the same for the actor.
        masked: whether each observation ends with a 1 for each allowed action and a 0 for each other.
        encoding: the names and categories of the observation's values, on a log or an MDP with features.
    """

    shape: tuple[int, ...]
    actions: int
    discrete: bool
    discount: float
    seeds: Sequence[int]
    image: bool = False
    encoder: Any = "flatten"
    features: Tensor | None = None
    actor_features: Tensor | None = None
    masked: bool = False
    encoding: Encoding | None = None

    @property
    def runs(self) -> int:
        return len(self.seeds)

    @property
    def size(self) -> int:
        """Of an observation without its action mask."""
        return math.prod(self.shape)

    @property
    def observations(self) -> int:
        return self.size + self.masked * self.actions

    @property
    def action_columns(self) -> int:
        return 1 if self.discrete else self.actions


def per_run(value: float | Sequence[float], runs: int) -> Tensor:
    """A setting, or a grid's value for each run, as a (runs, 1, 1) tensor. Runs may have copies."""
    values = torch.tensor(value, dtype=torch.float32).reshape(-1, 1, 1)
    return values.repeat_interleave(runs // len(values), 0)
