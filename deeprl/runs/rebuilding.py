"""A saved run's PyTorch modules, built by the agent's own class and filled with the saved state."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from numpy import ndarray
from torch import Tensor

from deeprl import settings
from deeprl.agents import building
from deeprl.agents.base import Agent
from deeprl.config import conversion
from deeprl.errors import UserError
from deeprl.nn import state
from deeprl.nn.actor import Policy
from deeprl.nn.numerics import torch_defaults
from deeprl.nn.spec import Spec
from deeprl.runs import linear_rule, migration, objects, storage

if TYPE_CHECKING:
    from deeprl.runs.saved_agent import SavedAgent

CHUNK = 10_000  # rows that go through a network together


def _settings(saved: "SavedAgent", for_policy: bool) -> tuple[settings.Neural, Spec]:
    """A built-in agent's policy needs none of the code that its other parts may name."""
    seed, params = saved.metadata["runs"][saved.run]
    config = conversion.updated({"algo": saved.metadata["algo"]}, params)
    stock = for_policy and config["algo"]["agent"].startswith("deeprl.")
    used = ("algo.agent", "algo.encoder", "algo.actor.encoder")
    unused = [key for key, _ in conversion.leaves(config) if stock and key not in used]
    config = conversion.updated(config, objects.load(saved.directory, config, but=unused))
    algo, features = conversion.to_algo(config["algo"])[0], storage.section(saved.arrays, "spec/")
    discount = saved.metadata["discount"]
    return algo, building.make_spec(algo, saved.codec, discount, [seed], features, saved.encoding)


@torch_defaults()
def policy(saved: "SavedAgent") -> Policy:
    if saved.metadata["format"] == 1:
        return migration.policy(saved)
    algo, spec = _settings(saved, for_policy=True)
    if not building.has_stock_policy(algo):
        return saved.module.policy()
    state.load(made := building.make_policy(algo, spec), saved.arrays)
    return made


@torch_defaults()
def agent(saved: "SavedAgent") -> Agent:
    if saved.metadata["format"] == 1:
        return migration.saved_agent(saved)
    made = building.make_agent(*_settings(saved, for_policy=False))
    state.load(made, saved.arrays, building.TRAINING_ONLY)
    return made


def networks(saved: "SavedAgent") -> storage.Arrays:
    """The state of all its networks. Unlike `agent`, this needs no code that only the critics name."""
    return (
        state.arrays(saved.module, 1, building.TRAINING_ONLY)
        if saved.metadata["format"] == 1
        else saved.arrays
    )


def rule(saved: "SavedAgent") -> linear_rule.Rule:
    if saved.metadata["format"] == 1 or not building.has_stock_policy((own := _settings(saved, True))[0]):
        raise UserError("only a built-in agent's run of format 2 has a rule")
    return linear_rule.coefficients(saved.policy, own[1], saved.codec)


def apply(function: Callable[..., Tensor], *rows: ndarray) -> ndarray:
    """A function of one run's tensors, on arrays of any length."""
    chunks = zip(*(torch.as_tensor(x, dtype=torch.float32)[None].split(CHUNK, 1) for x in rows))
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return torch.cat([function(*chunk)[0] for chunk in chunks]).numpy()
