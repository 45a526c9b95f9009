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


def _rows(*tensors: Tensor) -> list[ndarray]:
    return [tensor.detach().numpy().reshape(-1, tensor.shape[-1]) for tensor in tensors]


def _forward_into(x: Tensor, *, y: Tensor, stats: Tensor) -> tuple[Tensor, Tensor]:
    _forward(*_rows(x, y, stats))
    return y, stats


def _backward_into(grad: Tensor, x: Tensor, stats: Tensor, *, out: Tensor) -> Tensor:
    _backward(*_rows(grad, x, stats, out))
    return out


def _new_forward(x: Tensor) -> tuple[Tensor, Tensor]:
    return _forward_into(x, y=x.new_empty(x.shape), stats=x.new_empty(*x.shape[:-1], 2))


def _new_backward(grad: Tensor, x: Tensor, stats: Tensor) -> Tensor:
    return _backward_into(grad, x, stats, out=x.new_empty(x.shape))


_LIBRARY = torch.library.Library("deeprl", "DEF")
_OPERATORS: dict[str, Any] = {
    "norm_relu(Tensor x) -> (Tensor, Tensor)": _new_forward,
    "norm_relu.out(Tensor x, *, Tensor(a!) y, Tensor(b!) stats) -> (Tensor(a!), Tensor(b!))": _forward_into,
    "norm_grad(Tensor grad, Tensor x, Tensor stats) -> Tensor": _new_backward,
    "norm_grad.out(Tensor grad, Tensor x, Tensor stats, *, Tensor(a!) out) -> Tensor(a!)": _backward_into,
}
for _schema, _function in _OPERATORS.items():
    _LIBRARY.define(_schema)
    _LIBRARY.impl(_schema.partition("(")[0], _function, "CPU")


class NormReLU(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        y, stats = torch.ops.deeprl.norm_relu(x)
        context.save_for_backward(x, stats)
        return y

    @staticmethod
    def backward(context: Any, grad: Tensor) -> Tensor:
        return torch.ops.deeprl.norm_grad(grad.contiguous(), *context.saved_tensors)
