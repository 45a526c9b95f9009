"""Layer norm and ReLU in one pass, for training on a CPU. PyTorch's two take several times as long.

They are registered as operators, so that the tape records them as it does PyTorch's own.
"""

from typing import Any

import numba
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

EPSILON = np.float32(1e-5)  # as in `torch.nn.functional.layer_norm`
_compiled = numba.njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")


@_compiled
def _forward(x: ndarray, y: ndarray, stats: ndarray) -> None:
    """`stats` gets each row's mean, and the inverse of its deviation."""
    size, zero = x.shape[1], np.float32(0)
    for n in range(len(x)):
        mean = variance = zero
        for k in range(size):
            mean += x[n, k]
        mean /= np.float32(size)
        for k in range(size):
            variance += (x[n, k] - mean) * (x[n, k] - mean)
        scale = np.float32(1) / np.sqrt(variance / np.float32(size) + EPSILON)
        for k in range(size):
            z = (x[n, k] - mean) * scale
            y[n, k] = zero if z < 0 else z
        stats[n, 0], stats[n, 1] = mean, scale


@_compiled
def _backward(grad: ndarray, x: ndarray, stats: ndarray, out: ndarray) -> None:
    size, zero = x.shape[1], np.float32(0)
    for n in range(len(x)):
        mean, scale, total, along = stats[n, 0], stats[n, 1], zero, zero
        for k in range(size):
            passed = grad[n, k]
            out[n, k] = passed = passed if x[n, k] > mean else zero
            total += passed
            along += passed * (x[n, k] - mean)
        total, along = total / np.float32(size), along * scale * scale / np.float32(size)
        for k in range(size):
            out[n, k] = (out[n, k] - total - (x[n, k] - mean) * along) * scale


def rows(*tensors: Tensor) -> list[ndarray]:
    """Views of contiguous tensors, as the kernels take them."""
    return [tensor.detach().view(-1, tensor.shape[-1]).numpy() for tensor in tensors]


def _norm_relu(x: Tensor) -> tuple[Tensor, Tensor]:
    y, stats = x.new_empty(x.shape), x.new_empty(*x.shape[:-1], 2)
    _forward(*rows(x, y, stats))
    return y, stats


def _norm_grad(grad: Tensor, x: Tensor, stats: Tensor) -> Tensor:
    _backward(*rows(grad, x, stats, out := x.new_empty(x.shape)))
    return out


_LIBRARY = torch.library.Library("deeprl", "DEF")
_LIBRARY.impl(_LIBRARY.define("norm_relu(Tensor x) -> (Tensor, Tensor)"), _norm_relu, "CPU")
_LIBRARY.impl(_LIBRARY.define("norm_grad(Tensor grad, Tensor x, Tensor stats) -> Tensor"), _norm_grad, "CPU")
# Each takes the operator's arguments, and then its results.
KERNELS: dict[Any, Any] = {
    torch.ops.deeprl.norm_relu.default: _forward,
    torch.ops.deeprl.norm_grad.default: _backward,
}


class NormReLU(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        y, stats = torch.ops.deeprl.norm_relu(x)
        context.save_for_backward(x, stats)
        return y

    @staticmethod
    def backward(context: Any, grad: Tensor) -> Tensor:
        return torch.ops.deeprl.norm_grad(grad.contiguous(), *context.saved_tensors)
