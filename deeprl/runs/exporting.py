"""A saved policy as a self-contained module, for `torch.export` and ONNX."""

import copy
import io
import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from deeprl.envs.encoding import Encoding, numbers
from deeprl.errors import UserError, needs_extra
from deeprl.runs import storage
from deeprl.runs.saved import Saved
from deeprl.runs.saved_agent import SavedAgent


class Exported(torch.nn.Module):
    """A batch of observations to the environment's own greedy actions.

    A Box observation keeps its shape, as float32. A Discrete one is an int64. A Dict, a Tuple or a
    MultiDiscrete is flattened as `gymnasium.spaces.flatten` does it. A Dict's or a Tuple's actions are
    their numbers, end to end. A policy that was trained under action masks takes them as a second input.
    A category, in an observation or as the action, is a number: see `encoding.numbers`.
    """

    def __init__(self, saved: Saved) -> None:
        super().__init__()
        self.codec, space = saved.codec, saved.codec.observation_space
        self.first_state = int(space.start) if isinstance(space, spaces.Discrete) else None
        shape = space.shape if self.codec.is_array else (self.codec.size,)
        self.encoding = names = Encoding.of(saved.metadata)
        if names:
            shape, self.source = (
                (len(names.columns),),
                torch.tensor(np.arange(len(names.columns)).repeat(names.widths)),
            )
            labels = (
                numbers(names.categories[name]) if name in names.categories else [np.nan]
                for name in names.columns
            )
            self.labels = torch.tensor(np.concatenate([*labels]), dtype=torch.float32)
            self.is_amount = self.labels.isnan()
            self.actions = torch.tensor(numbers(names.actions)) if names.actions else None
        example = (
            torch.zeros(2, *shape or ()) if self.first_state is None else torch.full((2,), self.first_state)
        )
        self.examples = (example, *[torch.ones(2, self.codec.actions)] * self.codec.masked)
        # Exporters want tensors that own their storage, as a copy's do.
        self.policy = (
            copy.deepcopy(saved.policy).requires_grad_(False) if isinstance(saved, SavedAgent) else None
        )
        if self.policy is None:
            self.table = torch.tensor(saved.arrays["table"][0])
            self.place_values = torch.tensor(self.codec.place_values, dtype=torch.float32)
        if not (self.codec.discrete or self.codec.compound):
            self.bounds = torch.tensor(np.vstack(self.codec.bounds))

    def forward(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        codec = self.codec
        if self.policy is None:
            state = (
                (observation @ self.place_values).long()
                if self.first_state is None
                else observation - self.first_state
            )
            return self.table[state] + codec.start
        if self.first_state is not None:
            observation = (observation[:, None] == torch.arange(codec.size) + self.first_state).float()
        if self.encoding and self.encoding.categories:
            spread = observation.index_select(1, self.source)
            observation = torch.where(self.is_amount, spread, (spread == self.labels).float())
        flat = observation.reshape(-1, codec.size)
        action = self.policy(
            (flat if action_mask is None else torch.cat([flat, action_mask], 1))[None]
        ).greedy()[0]
        if codec.compound:
            values = codec.compound.values(action, torch)
            values = values.long() if codec.compound.whole.all() else values.float()
            shape = codec.action_space.shape
            return values if shape is None else values.reshape(-1, *shape)
        if self.encoding and self.actions is not None:
            return self.actions[action[:, 0].long()]
        if codec.discrete:
            return action[:, 0].long() + codec.start
        centre, radius, low, high = self.bounds.unbind()
        action = (centre + radius * action.double()).clamp(low, high)
        return action.float().reshape(-1, *codec.action_space.shape or ())


def _serialized(module: Exported, suffix: str, facts: str) -> bytes:
    any_batch = ({0: torch.export.Dim.DYNAMIC},) * len(module.examples)
    program = torch.export.export(module, module.examples, dynamic_shapes=any_batch, strict=False)
    if suffix == ".pt2":
        torch.export.save(program, buffer := io.BytesIO(), extra_files={"deeprl": facts})
        return buffer.getvalue()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # they concern PyTorch's own internals
        names = {"input_names": ["observation", "action_mask"][: len(any_batch)], "output_names": ["action"]}
        converted = torch.onnx.export(program, dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    assert converted is not None
    converted.model.metadata_props["deeprl"] = facts
    return converted.model_proto.SerializeToString()


def export(saved: Saved, path: Path) -> None:
    """The format follows the suffix: `.onnx`, or `.pt2` for `torch.export.load`."""
    if path.suffix == ".onnx":
        with needs_extra("onnx"):
            import onnxscript  # noqa: F401
    facts = {key: saved.metadata[key] for key in ("spaces", "encoding", "inputs") if key in saved.metadata}
    try:
        data = _serialized(Exported(saved), path.suffix, json.dumps(facts))
    except RuntimeError as error:  # a user's module that branches on its values, for instance
        why = str(error).strip().splitlines()[0]
        raise UserError(f"PyTorch cannot export this policy ({why}): deeprl.load_policy runs it") from error
    storage.write_atomically(path, data)
