"""PyTorch's most common operations, as instructions for `kernels.run`."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from deeprl.nn import kernels
from deeprl.nn.kernels import CLAMP, DIVIDE, DOT, GATE, LERP, MULTIPLY_ADD, PRODUCT, SQRT

LARGE_PAGE = 2**21
Axis = tuple[int, ...]  # a size, and each operand's stride


class Instruction(NamedTuple):
    operation: int
    axes: list[Axis]  # three
    operands: Sequence[Tensor]  # the result first
    scale: float = 1.0
    beta: float = 0.0
    floor: float = -math.inf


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


def _reduce(
    name: str, y: Tensor, x: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False
) -> Instructions:
    x = torch.atleast_1d(x)
    dims = sorted(d % x.ndim for d in dim or range(x.ndim))
    shape = [size if d in dims else 1 for d, size in enumerate(x.shape)]
    y = y.view([1 if d in dims else size for d, size in enumerate(x.shape)])
    other = x if name == "norm" else _constant(1, math.prod(shape)).view(shape)
    yield from _add(y, 0)
    yield from _add_dot(y, x, other, dims, 1 / math.prod(shape) if name == "mean" else 1)
    if name == "norm":
        yield from _each(SQRT, y, y)


def product(y: Tensor, a: Tensor, b: Tensor, c: Tensor, *numbers: float) -> Instruction:
    axes = [(y.shape[d], *(x.stride(d) for x in (y, a, b, c))) for d in range(3)]
    return Instruction(PRODUCT, axes, (y, a, b, c), *numbers)


def _baddbmm(
    y: Tensor, c: Tensor | None, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1
) -> Instructions:
    """y = β c + α a b. A side of 1 makes it a product of vectors."""
    (_, rows, inner), columns = a.shape, b.shape[2]
    c = (c if c is not None and beta else _constant(0, columns)).expand(y.shape)
    if inner == 1 and beta in (0, 1):
        yield from _add(y, c, a, b, alpha)
    elif 1 in (rows, columns):
        yield from _add(y, 0, c, scale=beta)
        a, b = a[:, :, None], b.mT[:, None]
        yield from _add_dot(y[..., None], *((b, a) if rows == 1 else (a, b)), [3], alpha)
    elif y.stride(2) == 1:
        yield product(y, a, b, c, alpha, beta)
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
    "baddbmm": _baddbmm,
    "bmm": lambda y, a, b: _baddbmm(y, None, a, b),
    "addmm": lambda y, c, a, b, **factors: _baddbmm(y[None], c, a[None], b[None], **factors),
    "mm": lambda y, a, b: _baddbmm(y[None], None, a[None], b[None]),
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


def fused(instructions: Sequence[Instruction]) -> list[Instruction]:
    """A product takes over a ReLU that follows it in place."""
    kept: list[Instruction] = []
    for instruction in instructions:
        if kept and (kept[-1].operation, instruction.operation) == (PRODUCT, CLAMP):
            relu = next(_clamp(y := kept[-1].operands[0], y, 0))
            if relu.axes == instruction.axes and _addresses(relu) == _addresses(instruction):
                kept[-1] = kept[-1]._replace(floor=0)
                continue
        kept.append(instruction)
    return kept


def _addresses(instruction: Instruction) -> list[int]:
    return [x.data_ptr() for x in instruction.operands]


def large_pages(size: int) -> np.ndarray:
    """Bytes for which NumPy asks the system for large pages. Products on those are up to a tenth faster."""
    memory = np.zeros(size + 2 * LARGE_PAGE, np.uint8)
    return memory[-memory.ctypes.data % LARGE_PAGE :][:size]


class _Scratch(threading.local):
    """All of a thread's programs share it, so that it stays in the cache."""

    def __init__(self) -> None:
        self.memory = large_pages(4 * kernels.SCRATCH)
        self.address = self.memory.ctypes.data


_scratch = _Scratch()


class Program:
    """Instructions, ready to be run by a call. It keeps their memory alive."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self.instructions = instructions
        tables = np.zeros((len(instructions), 6, 4), np.int64)
        for table, instruction in zip(tables, instructions):
            column = [instruction.operation, *_addresses(instruction)]
            table[: len(column)] = np.transpose([column, *instruction.axes])
            table[5] = instruction.operands[1].shape[-1] if instruction.operation == PRODUCT else 0
        numbers = np.array([instruction[3:] for instruction in instructions], np.float32).reshape(-1, 3)
        self.arguments = tables, numbers, np.zeros((2, 4), np.int64)

    def __call__(self) -> None:
        kernels.run(*self.arguments, _scratch.address)
