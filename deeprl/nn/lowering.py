"""PyTorch's most common operations, as instructions for `kernels.run`."""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from deeprl.nn import kernels
from deeprl.nn.kernels import CLAMP, DIVIDE, DOT, GATE, LERP, MULTIPLY_ADD, PRODUCT, SQRT

Axis = tuple[int, ...]  # a size, and each operand's stride


class Instruction(NamedTuple):
    operation: int
    axes: list[Axis]  # three
    operands: Sequence[Tensor]  # the result first
    scale: float = 1.0


class Unsupported(Exception):
    """The call is left to PyTorch."""


Instructions = Iterator[Instruction]


@cache
def _constant(value: float, size: int = 1) -> Tensor:
    return torch.full((size,), value, dtype=torch.float32, device="cpu")


def _axes(tensors: Sequence[Tensor], dims: Sequence[int], count: int) -> list[Axis]:
    """`count` axes for these dimensions, by joining those that follow each other in all tensors' memory."""
    axes: list[Axis] = []
    for axis in ((tensors[-1].shape[d], *(x.stride(d) for x in tensors)) for d in dims):
        size, *strides = axis
        if size > 1 and axes and axes[-1][1:] == tuple(size * stride for stride in strides):
            axes[-1] = (axes[-1][0] * size, *strides)
        elif size > 1:
            axes.append(axis)
    if len(axes) > count:
        raise Unsupported
    return [(1,) * (1 + len(tensors))] * (count - len(axes)) + axes


def _each(operation: int, y: Tensor, *inputs: Tensor | float, scale: float = 1.0) -> Instructions:
    padded = (x if isinstance(x, Tensor) else _constant(x)[0] for x in (*inputs, 0, 0))
    operands = [y, *(x.expand(y.shape) for x in padded)][:4]
    dims = sorted(range(y.ndim), key=y.stride, reverse=True)
    yield Instruction(operation, _axes(operands, dims, 3), operands, scale)


def _add(y: Tensor, a: Any, b: Any = 0, c: Any = 1, scale: float = 1.0) -> Instructions:
    """y = a + scale · b · c."""
    return _each(MULTIPLY_ADD, y, a, b, c, scale=scale)


def _add_dot(y: Tensor, a: Tensor, b: Tensor, dims: Sequence[int], scale: float) -> Instructions:
    """y += scale · Σ a b, over `dims`, where y has a size of 1."""
    operands = torch.broadcast_tensors(y, a, b)
    kept = [d for d in range(y.ndim) if d not in dims]
    yield Instruction(DOT, _axes(operands, kept, 2) + _axes(operands, dims, 1), operands, scale)


def _reduce(name: str, y: Tensor, x: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False) -> Instructions:
    x = torch.atleast_1d(x)
    dims = sorted(d % x.ndim for d in dim or range(x.ndim))
    shape = [size if d in dims else 1 for d, size in enumerate(x.shape)]
    y = y.view([1 if d in dims else size for d, size in enumerate(x.shape)])
    other = x if name == "norm" else _constant(1, math.prod(shape)).view(shape)
    yield from _add(y, 0)
    yield from _add_dot(y, x, other, dims, 1 / math.prod(shape) if name == "mean" else 1)
    if name == "norm":
        yield from _each(SQRT, y, y)


def _layout(x: Tensor) -> tuple[bytes, int]:
    """How BLAS, which counts by columns, finds the transpose of each matrix in x."""
    (_, rows, columns), (_, down, across) = x.shape, x.stride()
    if across == 1 and down >= columns:
        return b"N", down
    if down == 1 and across >= rows:
        return b"T", across
    raise Unsupported


def _product(y: Tensor, c: Any, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Instructions:
    """y = β c + α a b. BLAS is slow where a side of 1 makes it a product of vectors."""
    (count, rows, inner), columns = a.shape, b.shape[2]
    c = c if beta else 0
    if inner == 1 and beta in (0, 1):
        yield from _add(y, c, a, b, alpha)
    elif 1 in (rows, inner, columns):
        yield from _add(y, 0, c, scale=beta)
        a, b = a[:, :, None], b.mT[:, None]
        yield from _add_dot(y[..., None], *((b, a) if rows == 1 else (a, b)), [3], alpha)
    elif y.is_contiguous():
        if beta:
            yield from _add(y, 0, c, scale=beta)
        (b_form, b_step), (a_form, a_step) = _layout(b), _layout(a)
        given = (b_form, a_form, columns, rows, inner, alpha, b_step, a_step, bool(beta), columns)
        arguments = torch.frombuffer(bytearray(struct.pack("4s4s3if2ifi", *given)), dtype=torch.float32)
        axes = [(count, *(x.stride(0) for x in (y, b, a))), (rows * columns,), (inner,)]
        yield Instruction(PRODUCT, axes, (y, b, a, arguments))
    else:
        raise Unsupported


def _cat(y: Tensor, parts: Sequence[Tensor], dim: int = 0) -> Instructions:
    for place, part in zip(y.split([part.shape[dim] for part in parts], dim), parts):
        yield from _add(place, part)


def _clamp(y: Tensor, x: Tensor, min: Any = None, max: Any = None) -> Instructions:
    return _each(CLAMP, y, x, -math.inf if min is None else min, math.inf if max is None else max)


def _only(condition: bool, instructions: Instructions) -> Instructions:
    if not condition:
        raise Unsupported
    return instructions


# By the operator's name. Each takes the tensor for the result, and then the operator's own arguments.
OPERATORS: dict[str, Callable[..., Instructions]] = {
    "add": lambda y, a, b, alpha=1: _add(y, a, b, scale=alpha),
    "sub": lambda y, a, b, alpha=1: _add(y, a, b, scale=-alpha),
    "rsub": lambda y, a, b, alpha=1: _add(y, b, a, scale=-alpha),
    "mul": lambda y, a, b: _add(y, 0, a, b),
    "neg": lambda y, a: _add(y, 0, a, scale=-1),
    "addcmul": lambda y, a, b, c, value=1: _add(y, a, b, c, value),
    "pow": lambda y, a, b: _only(not isinstance(b, Tensor) and b == 2, _add(y, 0, a, a)),
    "div": lambda y, a, b: _each(DIVIDE, y, a, b),
    "lerp": partial(_each, LERP),
    "sqrt": partial(_each, SQRT),
    "clamp": _clamp,
    "relu": lambda y, x: _clamp(y, x, 0),
    "threshold_backward": partial(_each, GATE),
    "clone": _add,
    "copy": lambda y, _, x, non_blocking=False: _add(y, x),
    "cat": _cat,
    "sum": partial(_reduce, "sum"),
    "mean": partial(_reduce, "mean"),
    "linalg_vector_norm": lambda y, x, ord=2, *rest: _only(ord == 2, _reduce("norm", y, x, *rest)),
    "baddbmm": _product,
    "bmm": lambda y, a, b: _product(y, 0, a, b, beta=0),
    "addmm": lambda y, c, a, b, **factors: _product(y[None], c, a[None], b[None], **factors),
    "mm": lambda y, a, b: _product(y[None], 0, a[None], b[None], beta=0),
}


def lowered(name: str, result: Tensor, args: tuple, kwargs: dict[str, Any]) -> list[Instruction]:
    """An operator's call as instructions, or none if PyTorch has to make it."""
    options = {key: x for key, x in kwargs.items() if key not in ("out", "memory_format") and x is not None}
    tensors = [x for x in tree_leaves((result, args, options)) if isinstance(x, Tensor)]
    plain = all(x.dtype == torch.float32 and x.numel() and x.data_ptr() for x in tensors)
    if not plain or name not in OPERATORS or options.keys() - {"alpha", "beta", "value"}:
        return []
    try:
        return list(OPERATORS[name](result, *args, **options))
    except Unsupported:
        return []


class Program:
    """Instructions, ready to be run by a call. It keeps their memory alive."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self.instructions, tables = instructions, np.zeros((len(instructions), 5, 4), np.int64)
        for table, (operation, axes, operands, _) in zip(tables, instructions):
            table[0, 0], table[1 : 1 + len(operands), 0] = operation, [x.data_ptr() for x in operands]
            for k, axis in enumerate(axes):
                table[: len(axis), 1 + k] = axis
        scales = np.array([instruction.scale for instruction in instructions], np.float32)
        self.arguments = tables, scales, np.zeros(4 * kernels.SLOT, np.float32), np.zeros((2, 4), np.int64)

    def __call__(self) -> None:
        kernels.run(*self.arguments)
