"""What a candidate policy would have done at each row of a log, whatever form the candidate has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from deeprl.datasets.behavior_fit import fill
from deeprl.datasets.dataset import Dataset
from deeprl.envs.encoding import Label, as_text, positions
from deeprl.errors import UserError
from deeprl.nn.actor import Policy
from deeprl.text import FLAGS, abridged

DRAWS = 4  # of a stochastic policy's continuous action
SLACK = 0.02  # of a sum of probabilities, or of an action beyond its bounds


@dataclass
class Choices:
    """A candidate's choices at N rows.

    Attributes:
        options: (N, 1, actions) probabilities, or (N, K, size) equally likely continuous actions in [−1, 1].
            None if nothing is known but `log_prob`.
        log_prob: (N,) of the logged actions. None for continuous actions that have no density.
        beyond: the share of choices that are not among the log's actions. Others stand in for them.
    """

    options: ndarray | None
    log_prob: ndarray | None
    beyond: float = 0.0


def _log(probabilities: ndarray) -> ndarray:
    with np.errstate(divide="ignore"):
        return np.log(probabilities, dtype=float)


def _discrete(log: Dataset, probabilities: ndarray) -> Choices:
    """What the `probabilities` lack of 1 belongs to actions that the log has not."""
    rest = (1 - probabilities.sum(1, keepdims=True)).clip(0)
    taken = probabilities[np.arange(len(rest)), log.column("action").astype(int)]
    options = probabilities + rest / log.codec.actions
    return Choices(options.astype(np.float32)[:, None], _log(taken), float(rest.mean()))


def _labels(log: Dataset) -> Sequence[Label]:
    return log.encoding.actions or range(log.codec.start, log.codec.start + log.codec.actions)


def _one_hot(log: Dataset, actions: Sequence[Any]) -> ndarray:
    known = positions(_labels(log))
    place = {a: known.get(text := as_text(a), known.get(FLAGS.get(text, ""), -1)) for a in set(actions)}
    if max(place.values()) < 0 and any(isinstance(a, str) != isinstance(_labels(log)[0], str) for a in place):
        raise UserError(f"the candidate chose {actions[0]!r}, but the actions are {abridged(_labels(log))}")
    return np.array([place[a] for a in actions])[:, None] == np.arange(log.codec.actions)


def _distributions(given: ndarray) -> ndarray:
    total = given.sum(1, keepdims=True)
    if (bad := ~((abs(total[:, 0] - 1) <= SLACK) & (given >= 0).all(1))).any():
        shown = abridged([f"{p:g}" for p in given[bad.argmax()]])
        raise UserError(f"the candidate's probabilities must not be negative, and must sum to 1: not {shown}")
    return given / total


def _continuous(log: Dataset, actions: ndarray) -> Choices:
    """Declared bounds clip an action, as an environment would. The logged range is no such bound."""
    if actions.shape[1] != log.codec.actions or not np.isfinite(actions).all():
        example = actions[np.isfinite(actions).all(1).argmin()]
        raise UserError(f"the candidate must give {log.codec.actions} finite action values, not {example}")
    scaled = log.codec.from_env(actions)
    beyond = log.inferred_actions * (abs(scaled) > 1 + SLACK).any(1).mean()
    return Choices(scaled.clip(-1, 1).astype(np.float32)[:, None], None, float(beyond))


def of_outputs(log: Dataset, outputs: Any) -> Choices:
    """From one output a row: an action as the file would hold it, or discrete actions' probabilities."""
    try:
        if log.codec.discrete and isinstance(outputs[0], Mapping):
            actions = list(dict.fromkeys(action for output in outputs for action in output))
            given = np.array([[output.get(action, 0) for action in actions] for output in outputs], float)
            return _discrete(log, _distributions(given) @ _one_hot(log, actions))
        matrix = np.asarray(outputs).reshape(len(log.rows), -1)
        if log.codec.discrete and matrix.shape[1] == 1 and matrix.dtype != object:
            if matrix.dtype.kind == "f" and (fraction := matrix[:, 0] % 1 != 0).any():
                raise UserError(
                    f"the candidate chose {matrix[fraction][0, 0]:g}, but the actions are discrete"
                )
            return _discrete(log, _one_hot(log, matrix[:, 0].tolist()))
        numbers = matrix.astype(float)
    except UserError:
        raise
    except (TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f"the candidate must give an action, or probabilities, for every row: {error}"
        ) from None
    if not log.codec.discrete:
        return _continuous(log, numbers)
    if numbers.shape[1] != log.codec.actions:
        raise UserError(
            f"the candidate gave {outputs[0]}, which is neither an action nor a probability for each of "
            f"{abridged(_labels(log))}"
        )
    return _discrete(log, _distributions(numbers))


def of_function(log: Dataset, function: Callable[[Any], Any]) -> Choices:
    observations = log.encoding.observations(log.layout.fields(log.rows)["obs"])
    return of_outputs(log, [*map(function, observations)])


def of_columns(log: Dataset, kind: str) -> Choices:
    """The columns hold its `action`, its `probabilities`, or its `propensity` for the logged action."""
    cells = np.column_stack([log.others[name] for name in log.columns["candidate"]])
    if kind == "propensity":
        if not log.column("last").all():
            raise UserError(
                "the probability of the logged action is enough only for one-step episodes: give the "
                "candidate's action, or its probability of every action"
            )
        if cells.shape[1] > 1 or cells.min() < 0 or (log.codec.discrete and cells.max() > 1):
            raise UserError("the candidate's propensity must be one column of probabilities")
        return Choices(None, _log(cells[:, 0]) + log.codec.log_volume)
    wanted = log.codec.action_columns if kind == "action" else log.codec.actions * log.codec.discrete
    if cells.shape[1] != wanted:
        space = abridged(_labels(log)) if log.codec.discrete else "continuous"
        raise UserError(f"{cells.shape[1]} columns cannot be the candidate's {kind}: the actions are {space}")
    return of_outputs(log, cells.astype(str) if cells.dtype == object else cells)


def of_policy(log: Dataset, policy: Policy, stochastic: bool) -> Choices:
    """A run's greedy actions, which are those that it exports; or its `stochastic` policy's."""
    codec, fields = log.codec, log.layout.fields(torch.from_numpy(log.rows)[None])

    def each_row(width: int, function: Callable[..., Tensor], *more: Tensor) -> ndarray:
        out = torch.empty(1, len(log.rows), width)
        return fill(out, lambda obs, *x: function(policy(obs), *x), fields["obs"], *more)[0].numpy()

    if not (stochastic and policy.stochastic):
        greedy = each_row(codec.action_columns, lambda pi: pi.greedy())
        return (
            _discrete(log, greedy == np.arange(codec.actions))
            if codec.discrete
            else Choices(greedy[:, None], None)
        )
    if codec.discrete:
        return _discrete(log, each_row(codec.actions, lambda pi: pi.probs))
    noise = torch.rand(DRAWS, *fields["action"].shape, generator=torch.Generator().manual_seed(0))
    draws = [each_row(codec.actions, lambda pi, u: pi.sample(u), u) for u in noise]
    log_prob = each_row(1, lambda pi, action: pi.log_prob(action), fields["action"])
    return Choices(np.stack(draws, 1).clip(-1, 1), log_prob[:, 0].astype(float))
