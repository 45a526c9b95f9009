"""What can be learned of an environment before any work starts, and the refusals that follow from it."""

import inspect
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import wraps
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

from deeprl import seeding
from deeprl.envs.adapter import SHIMMY, Adapter, checked_reset, checked_step
from deeprl.envs.spaces import Codec
from deeprl.errors import UserError
from deeprl.naming import is_ours

PLAIN_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
TRIAL_STEPS, TRIAL_SEED = 12, 2_000_000


def layers(env: gym.Env) -> Iterator[Any]:
    """The wrappers from the outside in, and then the environment."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def is_plain(env: gym.Env) -> bool:
    """Whether its class is Gymnasium's or ours, and no wrapper alters its steps."""
    *around, inner = map(type, layers(env))
    known = inner.__module__.startswith("gymnasium.envs.") or is_ours(inner)
    return known and all(wrapper in PLAIN_WRAPPERS for wrapper in around)


def time_limit(env: gym.Env) -> int | None:
    return min((e._max_episode_steps for e in layers(env) if isinstance(e, wrappers.TimeLimit)), default=None)


def action_space(env: gym.Env) -> spaces.Space:
    """`ClipAction` declares no bounds, though it holds actions within those of what it wraps."""
    space = env.action_space
    for layer in layers(env):
        if isinstance(layer, wrappers.ClipAction) and layer.action_space == space:
            space = layer.env.action_space
    return space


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


def _watched(env: gym.Env) -> gym.Env:
    """Check the innermost environment too, since a wrapper would trip over the old API first."""
    inner: Any = env.unwrapped
    reset, step = inner.reset, inner.step
    for wanted in ({"seed": 0}, {"seed": 0, "options": None})[: 1 + (inner is not env)]:
        try:
            inspect.signature(reset).bind(**wanted)
        except TypeError:
            raise UserError(f"reset must take the keywords seed and options; {SHIMMY}") from None
    if inner is not env:
        inner.reset = wraps(reset)(lambda *given, **named: checked_reset(reset(*given, **named)))
        inner.step = lambda action: checked_step(step(action))
    return env


def trial(make: Callable[[], gym.Env], codec: Codec, generators: tuple[str, ...]) -> bytes:
    """Take a few checked steps in a new environment, and return a record of what it did."""

    def encode(obs: Any) -> list[float]:
        flat = codec.flatten(obs).tolist()
        if not is_plain(env.env):
            _refuse_out_of_bounds(codec.observation_space, obs)
        return flat

    noise = seeding.generator(TRIAL_SEED, "trial").random((TRIAL_STEPS, codec.action_columns))
    actions = codec.to_env(codec.uniform(noise))
    with closing(Adapter(lambda: _watched(make()), encode, generators)) as env:
        record = [env.reset(TRIAL_SEED)]
        for action in actions.tolist() if codec.discrete else actions:
            record.append(env.step(action))
            if any(record[-1][2:]):
                record.append(env.reset())
    return repr(record).encode()


def generators_used(make: Callable[[], gym.Env], codec: Codec, example: gym.Env) -> tuple[str, ...]:
    """The global generators that an environment may draw from.

    NumPy's costs next to nothing to swap, so it is always one. The others are if a trial draws from
    them, and Python's also if the environment's module imports it.
    """

    def states() -> dict[str, bytes]:
        others = {name: g.get() for name, g in seeding.global_generators().items() if name != "numpy"}
        return {name: pickle.dumps(np.asarray(x) if name == "torch" else x) for name, x in others.items()}

    with seeding.OwnRandomness(TRIAL_SEED):
        before = states()
        trial(make, codec, ())
        drawn = {name for name, state in states().items() if state != before.get(name)}
    modules = (sys.modules.get(type(layer).__module__) for layer in layers(example))
    imported = (value for module in modules if module is not None for value in vars(module).values())
    if any(
        value is random or isinstance(getattr(value, "__self__", None), random.Random) for value in imported
    ):
        drawn.add("random")
    return "numpy", *sorted(drawn)
