"""A saved policy as a self-contained module, for `torch.export` and ONNX."""

import copy
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from deeprl.errors import needs_extra
from deeprl.runs.policy import SavedPolicy


class Exported(torch.nn.Module):
    """A batch of observations to the environment's own greedy actions.

    A Box observation keeps its shape, as float32. A Discrete one is an int64. A Dict or Tuple is
    flattened as `gymnasium.spaces.flatten` does it.
    """

    def __init__(self, policy: SavedPolicy) -> None:
        super().__init__()
        self.codec, self.actor = policy.codec, copy.deepcopy(policy.actor)
        space = self.codec.observation_space
        self.first_state = int(space.start) if isinstance(space, spaces.Discrete) else None
        shape = (self.codec.observations,) if space.shape is None else space.shape
        self.example = (
            torch.zeros(2, *shape) if self.first_state is None else torch.full((2,), self.first_state)
        )
        if self.actor is None:
            self.table = torch.tensor(policy.table)
            self.place_values = torch.tensor(self.codec.place_values, dtype=torch.float32)
        else:  # exporters want tensors that own their storage
            net = self.actor.net
            net.layers = [(weight.detach().clone(), bias.detach().clone()) for weight, bias in net.layers]
        if not self.codec.discrete:
            bounds = (self.codec.centre, self.codec.radius, self.codec.low, self.codec.high)
            self.bounds = torch.tensor(np.array(bounds))

    def forward(self, observation: Tensor) -> Tensor:
        codec = self.codec
        if self.actor is None:
            state = (
                (observation @ self.place_values).long()
                if self.first_state is None
                else observation - self.first_state
            )
            return self.table[state] + codec.start
        if self.first_state is not None:
            observation = (
                observation[:, None] == torch.arange(codec.observations) + self.first_state
            ).float()
        logits = self.actor.net(
            self.actor.view(self.actor.scaler(observation.reshape(1, -1, codec.observations)))
        )[0]
        if codec.discrete:
            return logits.argmax(-1) + codec.start
        centre, radius, low, high = self.bounds.unbind()
        action = (centre + radius * logits.tanh().double()).clamp(low, high)
        return action.float().reshape(-1, *codec.action_space.shape or ())


def export(policy: SavedPolicy, path: Path) -> None:
    """The format follows the suffix: `.onnx`, or `.pt2` for `torch.export.load`."""
    module = Exported(policy).eval()
    program = torch.export.export(module, (module.example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    if path.suffix == ".pt2":
        torch.export.save(program, path)
        return
    with needs_extra("onnx"):
        import onnxscript  # noqa: F401
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        torch.onnx.export(
            program,
            f=path,
            input_names=["observation"],
            output_names=["action"],
            external_data=False,
            verbose=False,
        )
