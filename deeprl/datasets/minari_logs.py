"""A Minari dataset as the arrays of a log."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from deeprl.envs.spaces import Codec
from deeprl.errors import UserError, needs_extra

_MINARI_PROPENSITIES = {"log_prob": "log_prob", "action_log_probs": "log_prob", "prob": "prob"}


def is_minari(path: str) -> bool:
    return Path(path).is_dir() or (not Path(path).exists() and bool(re.search(r"-v\d+$", path)))


def open_minari(path: str) -> Any:
    with needs_extra("minari"):
        import minari
    try:
        if not Path(path).is_dir():
            return minari.load_dataset(path)
        return minari.MinariDataset(Path(path, "data") if Path(path, "data").is_dir() else path)
    except ImportError as error:  # Minari imports a format's library only when it meets that format
        missing = getattr(error.__context__, "name", None) or error.name
        raise UserError(f"{path} needs {missing}: install deeprl with its [minari] extra") from None
    except (ValueError, FileNotFoundError) as error:
        raise UserError(f"{path} is not a Minari dataset on this machine: {error}") from None


def own_observations(codec: Codec, observations: Any) -> np.ndarray:
    """(N, ·) observations as a log holds them: a Discrete one as its number, any other flattened."""
    if isinstance(observations, dict):
        space: Any = codec.observation_space
        observations = tuple(observations[key] for key in space)
    if not isinstance(observations, tuple):
        return np.reshape(observations, (len(observations), -1))
    parts: Any = getattr(codec.observation_space, "spaces", ())
    flat = []
    for part, values in zip(parts.values() if isinstance(parts, dict) else parts, observations):
        inner = Codec(part, codec.action_space)
        flat.append(inner.from_log(own_observations(inner, values)))
    return np.hstack(flat)


def _prob_is_the_environments(dataset: Any, episode: Any) -> bool:
    """Gymnasium's finite tasks report each transition's probability as `prob`, and 1 at a reset."""
    prob = np.ravel(episode.infos["prob"])
    return (
        isinstance(dataset.observation_space, spaces.Discrete)
        or "toy_text" in str(dataset.env_spec and dataset.env_spec.entry_point)
        or (len(prob) > len(episode.rewards) and prob[0] == 1)
    )


def _minari_infos(episode: Any, propensities: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Propensities under their role's name, and any other number that each step has as `infos_KEY`."""
    steps, arrays = len(episode.rewards), {}
    for key, info in (episode.infos or {}).items():
        values = np.ravel(info)
        if len(values) in (steps, steps + 1) and values.dtype.kind in "biuf":
            # With one value more, the first is the reset's.
            arrays[propensities.get(key, f"infos_{key}")] = values[-steps:]
        elif key in propensities:
            raise UserError(f"episode {episode.id} has {steps} steps, but {len(values)} values of {key}")
    return arrays


def _minari_episodes(dataset: Any) -> Iterator[Any]:
    try:
        yield from dataset.iterate_episodes()
    except (ValueError, OSError) as error:
        raise UserError(
            f"Minari cannot read its dataset ({error}): write it again, in the hdf5 format"
        ) from None


def minari_arrays(dataset: Any) -> dict[str, np.ndarray]:
    codec = Codec(dataset.observation_space, dataset.action_space)
    episodes: list[dict[str, np.ndarray]] = []
    propensities = dict(_MINARI_PROPENSITIES)
    for episode in _minari_episodes(dataset):
        if not episodes and "prob" in (episode.infos or {}) and _prob_is_the_environments(dataset, episode):
            del propensities["prob"]
        steps, obs = len(episode.rewards), own_observations(codec, episode.observations)
        arrays = {
            "obs": obs[:-1],
            "action": np.reshape(episode.actions, (steps, -1)),
            "reward": episode.rewards,
            "next_obs": obs[1:],
            "terminated": episode.terminations,
            "truncated": episode.truncations,
            "episode": np.full(steps, episode.id),
        } | _minari_infos(episode, propensities)
        if episodes and (arrays.keys() ^ episodes[0].keys()) & {*propensities.values()}:
            raise UserError(f"episode {episode.id} differs from the first in whether it has propensities")
        episodes.append(arrays)
    if not episodes:
        raise UserError("the Minari dataset has no episodes")
    names = [name for name in episodes[0] if all(name in episode for episode in episodes)]
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in names}
