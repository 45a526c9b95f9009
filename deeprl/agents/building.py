"""Building an agent for some runs, and checking that what it trains can be scored and saved."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from msgspec.structs import replace
from threadpoolctl import threadpool_limits
from torch import nn

from deeprl import settings
from deeprl.agents.base import Agent
from deeprl.envs.encoding import Encoding
from deeprl.envs.spaces import Codec
from deeprl.errors import UserError
from deeprl.naming import is_ours, resolve
from deeprl.nn import state
from deeprl.nn.actor import Policy
from deeprl.nn.distributions import Distribution
from deeprl.nn.optim import Optimizer
from deeprl.nn.spec import Spec
from deeprl.nn.target import Target
from deeprl.seeding import OwnRandomness

if TYPE_CHECKING:
    from deeprl.finite.problems import Problem

TRAINING_ONLY = (Optimizer,)  # a checkpoint holds these, and a saved agent does not


def features_of(problem: "Problem | None", seeds: Sequence[int]) -> dict[str, np.ndarray]:
    """A finite problem's features for each seed."""
    sources = (
        {} if problem is None else {"features": problem.features, "actor_features": problem.actor_features}
    )
    return {name: np.array([of(seed) for seed in seeds], np.float32) for name, of in sources.items()}


def make_spec(
    algo: settings.Neural,
    codec: Codec,
    discount: float,
    seeds: Sequence[int],
    features: Mapping[str, np.ndarray] | None = None,
    encoding: Encoding | None = None,
) -> Spec:
    """`features` is what `features_of` returns."""
    encoder = codec.encoder(algo.encoder, algo.actor.columns)
    image = codec.is_image and encoder != "flatten"
    tensors = {name: torch.tensor(array, dtype=torch.float32) for name, array in (features or {}).items()}
    return Spec(
        codec.shape,
        codec.actions,
        codec.discrete,
        discount,
        seeds,
        image,
        encoder,
        **tensors,
        masked=codec.masked,
        encoding=encoding,
    )


def make_agent(algo: settings.Neural, spec: Spec, device: str = "cpu") -> Agent:
    # On a busy machine, NumPy's threads would take seconds over the initial weights.
    with torch.device(device), OwnRandomness(spec.seeds[0]), threadpool_limits(1, "blas"):
        return resolve(algo.agent, "algo.agent")(algo, spec)


def has_stock_policy(algo: settings.Neural) -> bool:
    """The built-in agents all have the base class's actor, which spares building their critics."""
    return is_ours(algo.agent)


def policy_with_state(agent: Agent) -> Policy:
    """The policy, as a module that holds all that it may depend on: a user's actor can call on any part."""
    policy = agent.policy()
    if not is_ours(type(agent)):
        policy.add_module("agent", agent)
    return policy


def make_policy(algo: settings.Neural, spec: Spec) -> Policy:
    """A policy on the CPU, to load the state of `policy_with_state` into."""
    return policy_with_state(make_agent(replace(algo, agent=Agent) if has_stock_policy(algo) else algo, spec))


def is_built_in(agent: nn.Module) -> bool:
    return not any(map(state.is_users, agent.modules()))


def optimizers(agent: Agent) -> dict[str, Optimizer]:
    """By their own names, or else by their attributes'."""
    found: dict[str, Optimizer] = {}
    for path, module in agent.named_modules():
        if isinstance(module, Optimizer):
            name = module.name or path.removesuffix("_optimizer").removesuffix(".optimizer")
            found[path if name in found else name] = module
    return found


def check_agent(agent: Agent) -> None:
    """Refuse an agent whose training would be lost in silence."""
    name, spec = type(agent).__name__, agent.spec
    for key in state.attributes(agent, torch.optim.Optimizer):
        raise UserError(f"{name}.{key} would be neither saved nor scheduled: use deeprl.nn.optim.Optimizer")
    own = set(agent.parameters())
    for key, optimizer in optimizers(agent).items():
        memory = optimizer.flat.untyped_storage().data_ptr()
        if not own.issuperset(optimizer.trained):
            raise UserError(
                f"{name}'s {key} optimiser trains a module that the agent does not hold: return your actor "
                "from make_actor, and make every other network an attribute"
            )
        if any(p.untyped_storage().data_ptr() != memory for p in optimizer.trained):
            raise UserError(f"{name}'s {key} optimiser shares parameters with a later one: give each to one")
    for target in agent.modules():
        if isinstance(target, Target) and not own.issuperset(source for _, source in target.pairs):
            raise UserError(f"{name} has a target of a module that it has replaced: override make_actor")
    with torch.no_grad():
        pi = agent.actor(torch.zeros(spec.runs, 2, spec.observations))
    if not isinstance(pi, Distribution) or pi.greedy().shape != (spec.runs, 2, spec.action_columns):
        raise UserError(
            f"{name}.actor must map (runs, batch, {spec.observations}) observations to a Categorical or a "
            "Normal from deeprl.nn.distributions: wrap a network in deeprl.nn.actor.Actor"
        )


def check_stack(one: Agent, two: Agent) -> None:
    """Given agents of one run and of two, refuse state that is not kept apart by run."""
    doubled = state.tensors(two)
    for key, tensor in state.tensors(one).items():
        if (
            not tensor.ndim
            or key not in doubled
            or doubled[key].shape != (2 * len(tensor), *tensor.shape[1:])
        ):
            raise UserError(
                f"{type(one).__name__}.{key} must lead with the run axis, and have one shape in all runs: "
                "wrap a module in deeprl.nn.stacking.Stacked, and register a constant with persistent=False"
            )


def warm_start(agent: Agent, saved: Mapping[str, np.ndarray]) -> list[str]:
    """Copy one saved run's networks into every run. Returns the parts that do not fit, and stay new."""
    tensors, runs = state.tensors(agent, TRAINING_ONLY), agent.spec.runs
    arrays = state.arrays(agent, runs, TRAINING_ONLY)

    def shapes(found: Mapping[str, np.ndarray], part: str) -> dict[str, tuple[int, ...]]:
        return {key: a.shape[1:] for key, a in found.items() if key.split(".")[0] == part and a.ndim > 1}

    parts = dict.fromkeys(key.split(".")[0] for key in tensors)
    new = [part for part in parts if shapes(arrays, part) != shapes(saved, part)]
    for key, tensor in tensors.items():
        if key.split(".")[0] not in new:
            tensor.copy_(torch.from_numpy(saved[key].repeat(runs, 0).reshape(tensor.shape)))
    for part, target in agent.named_children():
        if part in new and isinstance(target, Target):
            target.reset()
            new.remove(part)
    return new
