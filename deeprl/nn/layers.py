"""Modules whose parameters lead with the run axis, so that one `baddbmm` a layer serves every run."""

from collections.abc import Callable, Sequence
from itertools import pairwise, product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deeprl import settings
from deeprl.naming import resolve
from deeprl.nn.spec import Spec
from deeprl.nn.stacking import Stacked
from deeprl.seeding import generator

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "silu": F.silu,
    "tanh": torch.tanh_,
}


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r))
    return q if rows >= columns else q.T


class Linear(nn.Module):
    """An affine layer for each run, from initial weights of (runs, inputs, outputs) and a bias of 0."""

    product_type: torch.dtype | None = None  # if not the weights' own; see `precision.py`

    def __init__(self, weight: np.ndarray) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(weight, dtype=torch.float32))
        self.bias = nn.Parameter(torch.zeros(len(weight), 1, weight.shape[-1]))

    def forward(self, x: Tensor) -> Tensor:
        if self.product_type is None:
            return torch.baddbmm(self.bias, x, self.weight)
        return torch.bmm(x.to(self.product_type), self.weight.to(self.product_type)).float() + self.bias


class MLP(nn.Module):
    """Maps (runs, batch, inputs) to (runs, batch, outputs). With no hidden layer it is linear.

    Args:
        config: the widths, the activation and the last layer's scale.
        seeds: one for each run.
        name: picks the random stream of the initial weights.
        copies: how many independent networks each run has. They are adjacent on the run axis.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        config: settings.Network,
        seeds: Sequence[int],
        name: str,
        copies: int = 1,
    ) -> None:
        super().__init__()
        self.activation, self.layer_norm = ACTIVATIONS[config.activation], config.layer_norm
        streams = [generator(seed, name, copy) for seed, copy in product(seeds, range(copies))]
        shapes = pairwise([inputs, *config.hidden, outputs])
        weights = [np.stack([_orthogonal(rng, *shape) for rng in streams]) for shape in shapes]
        self.hidden = nn.ModuleList(map(Linear, weights[:-1]))
        self.output = Linear(weights[-1] * config.last_scale)
        if config.layer_norm and config.hidden:  # or inputs near their mean would be scaled up to noise
            biases = np.stack([_orthogonal(rng, 1, config.hidden[0]) for rng in streams])
            self.hidden[0].get_parameter("bias").detach().copy_(torch.tensor(biases))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.hidden:
            x = layer(x)
            x = self.activation(F.layer_norm(x, x.shape[-1:]) if self.layer_norm else x)
        return self.output(x)


def fuse(module: nn.Module) -> None:
    """Give each `MLP` a faster kernel if there is one, which cannot be exported or differentiated twice."""
    for mlp in module.modules():
        if (
            isinstance(mlp, MLP)
            and mlp.layer_norm
            and mlp.activation is torch.relu_
            and mlp.output.bias.is_cpu
        ):
            from deeprl.nn.norm_relu import NormReLU

            mlp.layer_norm, mlp.activation = False, NormReLU.apply


class Network(nn.Module):
    """Observations to `outputs` values: the encoder, if there is one, and then an `MLP`.

    Args:
        config: the network's settings. Its encoder, if it names none, is `spec.encoder`.
        name: picks the random streams of the initial weights.
        extra_inputs: the size of a second argument, such as an action, that joins the encoder's features.
        extra_parameters: the size of `self.extra`, parameters that depend on no input.
        copies: as in `MLP`. Inputs come once for each run, and outputs once for each copy.
        features: a (runs, observations, F) projection of the observation. The default is `spec.features`.
    """

    def __init__(
        self,
        config: settings.Network,
        spec: Spec,
        outputs: int,
        name: str,
        extra_inputs: int = 0,
        extra_parameters: int = 0,
        copies: int = 1,
        features: Tensor | None = None,
    ) -> None:
        super().__init__()
        features = spec.features if features is None else features
        self.runs, self.shape = spec.runs, spec.shape if features is None else features.shape[-1:]
        identity = features is None or np.array_equal(features, [np.eye(spec.size)] * spec.runs)
        self.mask_columns = spec.observations - spec.size
        self.features: Tensor | None
        projection = None if features is None or identity else features.to(torch.get_default_device())
        self.register_buffer("features", projection, persistent=False)
        if extra_parameters:
            self.extra = nn.Parameter(torch.zeros(spec.runs * copies, 1, extra_parameters))
        self.encoder, size = None, int(np.prod(self.shape))
        if (encoder := config.encoder or spec.encoder) != "flatten":
            make = resolve(encoder, f"algo.{name}.encoder" if config.encoder else "algo.encoder")
            self.encoder = Stacked(make, tuple(self.shape), spec.seeds, f"{name} encoder", copies)
            size = self.encoder.outputs
        self.mlp = MLP(size + extra_inputs, outputs, config, spec.seeds, name, copies)

    def copied(self, x: Tensor) -> Tensor:
        copies = len(self.mlp.output.bias) // self.runs
        return x if copies == 1 else x.repeat_interleave(copies, 0)

    def forward(self, obs: Tensor, extra: Tensor | None = None) -> Tensor:
        obs = obs[..., : -self.mask_columns] if self.mask_columns else obs
        x = self.copied(obs if self.features is None else torch.bmm(obs, self.features))
        if self.encoder is not None:
            x = self.encoder(x)
        return self.mlp(x if extra is None else torch.cat([x, self.copied(extra)], -1))
