"""A built-in actor's greedy action in NumPy, so that a saved policy can act without loading PyTorch.

This follows `nn.actor.Policy`, and a test holds the two together.
"""

from collections.abc import Callable, Mapping
from itertools import count, takewhile
from typing import Any

import numpy as np
from numpy import ndarray

from deeprl.envs.encoding import Encoding
from deeprl.envs.spaces import Codec
from deeprl.envs.terms import factors, numbered, terms_of
from deeprl.runs.storage import section

ZERO = np.zeros((), np.float32)
ACTIVATIONS: dict[str, Callable[[ndarray], ndarray]] = {
    "relu": lambda x: np.maximum(x, ZERO),
    "silu": lambda x: 0.5 * x * (1 + np.tanh(0.5 * x)),
    "tanh": np.tanh,
}


def has_plain_actor(algo: Mapping[str, Any], codec: Codec) -> bool:
    """Whether the actor is the built-in one, with no encoder."""
    encoder = algo["actor"]["encoder"] or codec.encoder(algo["encoder"], algo["actor"]["columns"])
    return encoder == "flatten" and algo["agent"].startswith("deeprl.")


class Greedy:
    """Maps one raw, flat observation to an action as learners see it.

    Args:
        arrays: one run's saved arrays.
        algo: its settings, as plain values.
    """

    def __init__(
        self, arrays: Mapping[str, ndarray], algo: Mapping[str, Any], codec: Codec, names: Encoding | None
    ) -> None:
        own, actor = {name: array[0] for name, array in arrays.items()}, algo["actor"]
        self.codec, self.features = codec, own.get("spec/actor_features")
        self.activation, self.layer_norm = ACTIVATIONS[actor["activation"]], actor["layer_norm"]
        self.scaler = None
        if algo["standardize"] and self.features is None:
            limit = own["scaler.limit"].reshape(())
            self.scaler = own["scaler.mean"][0], own["scaler.std"][0], np.array(-limit), limit
        self.factors = None
        if actor["columns"] is not None:
            size = codec.size if self.features is None else self.features.shape[-1]
            self.factors = factors(terms_of(actor["columns"], names or numbered(size)))
        mlp = section(own, "actor.network.mlp.")
        layers = takewhile(bool, (section(mlp, f"hidden.{k}.") for k in count()))
        self.hidden = [(self._centred(x["weight"]), self._centred(x["bias"][0])) for x in layers]
        self.weight = np.ascontiguousarray(mlp["output.weight"][:, : codec.actions])
        self.bias = mlp["output.bias"][0, : codec.actions]

    def _centred(self, x: ndarray) -> ndarray:
        """Layer norm subtracts the outputs' mean, which the weights can do once and for all."""
        return x - x.mean(-1, keepdims=True) if self.layer_norm else x

    def __call__(self, raw: ndarray) -> ndarray:
        codec, x = self.codec, raw
        if self.scaler is not None:
            mean, std, low, high = self.scaler
            x = np.minimum(np.maximum((x - mean) / std, low), high)
        if codec.masked:
            x = x[: codec.size]
        if self.features is not None:
            x = x.dot(self.features)
        if self.factors is not None:
            x = np.append(np.float32(1), x)[self.factors].prod(0)
        for weight, bias in self.hidden:
            x = x.dot(weight) + bias
            if self.layer_norm:
                x *= (float(x.dot(x)) / len(x) + 1e-5) ** -0.5
            x = self.activation(x)
        x = x.dot(self.weight) + self.bias
        if not codec.discrete:
            return np.tanh(x)
        return (np.where(raw[codec.size :] > 0, x, -np.inf) if codec.masked else x).argmax(0, keepdims=True)
