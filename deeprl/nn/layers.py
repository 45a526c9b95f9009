"""Run-stacked networks: one `baddbmm` a layer trains every run at once."""

from collections.abc import Sequence
from copy import copy
from itertools import pairwise, product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from deeprl.seeding import generator
from deeprl.settings import Network

ACTIVATIONS = {"relu": torch.relu_, "silu": F.silu, "tanh": torch.tanh_}


def per_run(value: float | Sequence[float], runs: int, device: torch.device | str) -> Tensor:
    """A setting, or a grid's value for each run, as a (runs, 1, 1) tensor. Runs may have copies."""
    values = torch.tensor(value, dtype=torch.float32, device=device).reshape(-1, 1, 1)
    return values.repeat_interleave(runs // len(values), 0)


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r))
    return q if rows >= columns else q.T


class MLP:
    """Maps (runs, batch, inputs) to (runs, batch, outputs). With no hidden layer it is linear.

    All of a run's parameters are one row of `flat`, which is what optimisers, target networks
    and checkpoints work on. The tensors that autograd sees are views of it.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        settings: Network,
        seeds: Sequence[int],
        name: str,
        device: torch.device | str = "cpu",
        free: int = 0,
        copies: int = 1,
    ) -> None:
        """`name` picks the random stream. `free` adds parameters that depend on no input.

        With `copies`, each run has that many independent networks, adjacent on the run axis.
        """
        self.activation = ACTIVATIONS[settings.activation]
        self.layer_norm = settings.layer_norm
        self.shapes = list(pairwise([inputs, *settings.hidden, outputs]))
        rows = []
        for seed, number in product(seeds, range(copies)):
            rng = generator(seed, name, number)
            weights = [_orthogonal(rng, *shape) for shape in self.shapes]
            weights[-1] *= settings.last_scale
            layers = [np.append(weight, np.zeros(weight.shape[1])) for weight in weights]
            rows.append(np.concatenate([*layers, np.zeros(free)]))
        self._bind(torch.tensor(np.stack(rows)[:, None], dtype=torch.float32, device=device), True)

    def _bind(self, flat: Tensor, trainable: bool) -> None:
        self.flat = flat
        blocks, free = self.split(flat)
        views = [part for block in blocks for part in (block[:, :-1], block[:, -1:])]
        if free.shape[-1]:
            views.append(free)
        self.parameters = [view.detach().requires_grad_(trainable) for view in views]
        self.layers = list(zip(self.parameters[::2], self.parameters[1::2]))

    def split(self, flat: Tensor) -> tuple[list[Tensor], Tensor]:
        """Views of `flat`: each layer's weights with its bias as a last row, and the free parameters."""
        sizes = [(rows + 1) * columns for rows, columns in self.shapes]
        *blocks, free = flat.split([*sizes, flat.shape[-1] - sum(sizes)], dim=-1)
        return [b.view(len(flat), -1, columns) for b, (_, columns) in zip(blocks, self.shapes)], free

    def frozen(self, flat: Tensor) -> "MLP":
        """The same architecture on `flat`, taking no gradient: a target network, for instance."""
        other = copy(self)
        other._bind(flat, False)
        return other

    def __call__(self, x: Tensor) -> Tensor:
        for weight, bias in self.layers[:-1]:
            x = torch.baddbmm(bias, x, weight)
            x = self.activation(F.layer_norm(x, x.shape[-1:]) if self.layer_norm else x)
        weight, bias = self.layers[-1]
        if bias.shape[-1] == 1:  # BLAS is slow on a result of one column
            return (x * weight.mT).sum(-1, keepdim=True) + bias
        return torch.baddbmm(bias, x, weight)
