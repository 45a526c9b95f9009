"""What can be learned of an environment before any work starts, and the refusals that follow from it."""

import inspect
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import wraps
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from numpy import ndarray

from deeprl import seeding
from deeprl.envs.adapter import SHIMMY, Adapter, checked_reset, checked_step
from deeprl.envs.spaces import Codec
from deeprl.errors import UserError
from deeprl.naming import is_ours

PLAIN_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
TRIAL_STEPS, TRIAL_SEED = 12, 2_000_000


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and then the environment. A vector's first stands for them all."""
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield env
        env = env.env
    yield env
    if isinstance(env, gym.vector.SyncVectorEnv):
        yield from layers(env.envs[0])
    elif isinstance(env, gym.vector.AsyncVectorEnv):
        with closing(env.env_fns[0]()) as first:
            yield from layers(first)


def is_plain(env: gym.Env) -> bool:
    """Whether its class is Gymnasium's or ours, and no wrapper alters its steps."""
    *around, inner = map(type, layers(env))
    known = inner.__module__.startswith("gymnasium.envs.") or is_ours(inner)
    return known and all(wrapper in PLAIN_WRAPPERS for wrapper in around)


def time_limit(env: Any) -> int | None:
    """A vector environment with dynamics of its own keeps the limit itself."""
    limits = [e._max_episode_steps for e in layers(env) if isinstance(e, wrappers.TimeLimit)]
    if not limits and isinstance(env, gym.vector.VectorEnv):
        return getattr(env.unwrapped, "max_episode_steps", None)
    return min(limits, default=None)


def spaces_of(env: Any) -> tuple[spaces.Space, spaces.Space]:
    """One observation's and one action's.

    `ClipAction` declares no bounds, though it holds actions within those of what it wraps.
    """
    prefix = "single_" * isinstance(env, gym.vector.VectorEnv)
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, prefix + name, None), gym.Space):
            raise UserError(f"the environment needs an {prefix}{name} from gymnasium.spaces")
    space = getattr(env, f"{prefix}action_space")
    for layer in layers(env):
        if isinstance(layer, wrappers.ClipAction) and layer.action_space == space:
            space = layer.env.action_space
    return getattr(env, f"{prefix}observation_space"), space


def refuse_running_statistics(env: gym.Env) -> None:
    for layer in layers(env):
        tracks = any(type(value).__name__ == "RunningMeanStd" for value in vars(layer).values())
        if tracks and getattr(layer, "update_running_mean", True):
            raise UserError(
                f"{type(layer).__name__} keeps running statistics, which scores and saved policies would "
                "lose: remove it, since deeprl scales observations and rewards itself"
            )


def _refuse_out_of_bounds(space: spaces.Space, obs: Any) -> None:
    """Learners never use the bounds, so only the trial checks them. NaN is left to stop its own run."""
    if isinstance(space, spaces.Box):
        value, slack = np.asarray(obs, float), 1e-3 * np.nan_to_num(space.high * 1.0 - space.low, posinf=1)
        if (
            outside := np.isfinite(value) & ((value < space.low - slack) | (value > space.high + slack))
        ).any():
            raise UserError(
                f"the observation value {value[outside][0]:g} is outside its space {space}: widen "
                "observation_space, or clip the observation"
            )
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            _refuse_out_of_bounds(part, obs[key])


@contextmanager
def _watched(env: gym.Env) -> Iterator[gym.Env]:
    """Check the innermost environment too, since a wrapper would trip over the old API first."""
    inner: Any = env.unwrapped
    reset, step = inner.reset, inner.step
    for wanted in ({"seed": 0}, {"seed": 0, "options": None})[: 1 + (inner is not env)]:
        try:
            inspect.signature(reset).bind(**wanted)
        except TypeError:
            raise UserError(f"reset must take the keywords seed and options; {SHIMMY}") from None
    checked = {
        "reset": wraps(reset)(lambda *given, **named: checked_reset(reset(*given, **named))),
        "step": lambda action: checked_step(step(action)),
    }
    before = {name: vars(inner)[name] for name in checked if name in vars(inner)}
    vars(inner).update(checked)
    try:
        yield env
    finally:
        for name in checked:
            delattr(inner, name)
        vars(inner).update(before)


def gives_masks(env: Any, codec: Codec) -> bool:
    """Whether a reset, or the step after it, has an action mask in its info."""
    if isinstance(env, gym.vector.VectorEnv):
        return "action_mask" in env.reset(seed=TRIAL_SEED)[1]
    with _watched(env):
        adapter = Adapter(lambda: env, codec.flatten, ())
        adapter.reset(TRIAL_SEED)
        if "action_mask" not in (adapter.info or ()):
            adapter.step(codec.for_steps(np.zeros((1, codec.action_columns)))[0])
    return "action_mask" in (adapter.info or ())


def trial(make: Callable[[], gym.Env], codec: Codec, generators: tuple[str, ...], owned: bool) -> bytes:
    """Take a few checked steps in an environment, and return a record of what it did."""

    def encode(obs: Any) -> ndarray:
        flat = np.array(codec.flatten(obs))
        if not is_plain(env.env):
            _refuse_out_of_bounds(codec.observation_space, obs)
        return flat

    noise = seeding.generator(TRIAL_SEED, "trial").random((TRIAL_STEPS, 1, codec.action_columns))
    with ExitStack() as cleanup:
        env = Adapter(lambda: cleanup.enter_context(_watched(make())), encode, generators, codec, owned)
        cleanup.callback(env.close)
        record = [(obs := env.reset(TRIAL_SEED)).tolist()]
        for u in noise:
            obs, reward, *ends = env.step(codec.for_steps(codec.uniform(u, obs[None]))[0])
            record.append([obs.tolist(), reward, *ends])
            if any(ends):
                record.append((obs := env.reset()).tolist())
    return repr(record).encode()


def generators_used(trial: Callable[[], object], example: gym.Env) -> tuple[str, ...]:
    """The global generators that an environment may draw from.

    NumPy's costs next to nothing to swap, so it is always one. The others are if a `trial` draws from
    them, and Python's also if the environment's module imports it.
    """

    def states() -> dict[str, bytes]:
        others = {name: g.get() for name, g in seeding.global_generators().items() if name != "numpy"}
        return {name: pickle.dumps(np.asarray(x) if name == "torch" else x) for name, x in others.items()}

    with seeding.OwnRandomness(TRIAL_SEED):
        before = states()
        trial()
        drawn = {name for name, state in states().items() if state != before.get(name)}
    modules = (sys.modules.get(type(layer).__module__) for layer in layers(example))
    imported = (value for module in modules if module is not None for value in vars(module).values())
    if any(
        value is random or isinstance(getattr(value, "__self__", None), random.Random) for value in imported
    ):
        drawn.add("random")
    return "numpy", *sorted(drawn)
