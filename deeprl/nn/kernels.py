"""A compiled loop that runs a list of float32 array operations, at next to no cost for each call.

An instruction is a 6 × 4 table of integers. Its first row holds the operation and three sizes. The next four
each hold an operand's address and its three strides, in elements: first the result y, and then a, b and c.
It comes with three numbers: a scale, and a matrix product's β and floor.
"""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy import ndarray

from deeprl.nn.tile import HEIGHT, WIDTH, tile

MULTIPLY_ADD, DIVIDE, LERP, CLAMP, SQRT, GATE, DOT, PRODUCT = range(8)
BLOCK = 1024  # elements that are worked on together, in the first-level cache
SLOT = BLOCK + 80  # of scratch memory for each operand; the excess keeps them on different cache sets
DEPTH = SPAN = 256  # rows and columns of b that a matrix product takes in one pass
SCRATCH = DEPTH * SPAN + BLOCK  # for such a part of b, and for a tile

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_helper = numba.njit(fastmath={"contract"}, **_INNER)


def _pointer(_: Any, address: Any) -> Any:
    """The memory at an address, to be indexed like an array."""
    signature = types.CPointer(types.float32)(address)
    return signature, lambda context, builder, signature, arguments: builder.inttoptr(
        arguments[0], context.get_value_type(signature.return_type)
    )


_floats: Any = intrinsic(_pointer)


@_helper
def _copy(rows: int, columns: int, to: int, to_row: int, to_step: int, at: int, row: int, step: int) -> None:
    for i in range(rows):
        y, x = _floats(to + 4 * i * to_row), _floats(at + 4 * i * row)
        if to_step == 1 and step == 1 and columns == WIDTH:  # a known length needs no loop
            for k in range(WIDTH):
                y[k] = x[k]
        elif to_step == 1 and step == 1:
            for k in range(columns):
                y[k] = x[k]
        elif to_step == 1 and step == 0:
            value = x[0]
            for k in range(columns):
                y[k] = value
        else:
            for k in range(columns):
                y[k * to_step] = x[k * step]


@_helper
def _formula(operation: int, size: int, scale: float, y: Any, a: Any, b: Any, c: Any) -> None:
    if operation == MULTIPLY_ADD:
        for k in range(size):
            y[k] = a[k] + scale * b[k] * c[k]
    elif operation == DIVIDE:
        for k in range(size):
            y[k] = a[k] / b[k]
    elif operation == LERP:  # exact at both ends
        for k in range(size):
            start, end, share = a[k], b[k], c[k]
            y[k] = (
                start + share * (end - start)
                if share < 0.5
                else end + (share - np.float32(1)) * (end - start)
            )
    elif operation == CLAMP:  # a NaN stays one
        for k in range(size):
            x, low, high = a[k], b[k], c[k]
            x = low if x < low else x
            y[k] = high if x > high else x
    elif operation == SQRT:
        for k in range(size):
            y[k] = np.sqrt(a[k])
    else:
        for k in range(size):
            x = a[k]
            y[k] = np.float32(0) if b[k] <= c[k] else x


@_helper
def _elementwise(table: ndarray, scale: float, scratch: int, at: ndarray) -> None:
    """A block at a time. An operand that is not one piece of memory is first copied to the scratch."""
    height, width = table[0, 2], table[0, 3]
    most = min(height, max(1, BLOCK // width))
    at[1, :] = 0  # where the scratch's contents came from
    for i in range(table[0, 1]):
        for j in range(0, height, most):
            for k in range(0, width, BLOCK):
                rows, columns, target = min(most, height - j), min(BLOCK, width - k), 0
                for n in range(4):
                    row, step, slot = table[n + 1, 2], table[n + 1, 3], scratch + 4 * n * SLOT
                    at[0, n] = address = table[n + 1, 0] + 4 * (i * table[n + 1, 1] + j * row + k * step)
                    whole = step == 1 and (rows == 1 or row == columns)
                    if n == 0:
                        target = address
                        at[0, 0] = address if whole else slot
                    elif not whole or address == target:  # a loop that overwrites its input is not vectorised
                        if address != at[1, n]:
                            _copy(rows, columns, slot, columns, 1, address, row, step)
                        at[0, n], at[1, n] = slot, address
                y, a, b, c = _floats(at[0, 0]), _floats(at[0, 1]), _floats(at[0, 2]), _floats(at[0, 3])
                _formula(table[0, 0], rows * columns, scale, y, a, b, c)
                if at[0, 0] != target:
                    _copy(rows, columns, target, table[1, 2], table[1, 3], scratch, columns, 1)


@numba.njit(fastmath={"contract", "reassoc"}, **_INNER)
def _dot(table: ndarray, scale: float) -> None:
    """y[i, j] += scale · Σ_k a[i, j, k] b[i, j, k]."""
    width, length = table[0, 2], table[0, 3]
    y_j, a_j, a_k, b_j, b_k = table[1, 2], table[2, 2], table[2, 3], table[3, 2], table[3, 3]
    for i in range(table[0, 1]):
        y = _floats(table[1, 0] + 4 * i * table[1, 1])
        a, b = _floats(table[2, 0] + 4 * i * table[2, 1]), _floats(table[3, 0] + 4 * i * table[3, 1])
        if y_j == 1 and a_j == 1 and b_j == 0 and width >= 8:
            for k in range(length):
                weight = scale * b[k * b_k]
                for j in range(width):
                    y[j] += weight * a[k * a_k + j]
            continue
        for j in range(width):
            total = np.float32(0)
            if a_k == 1 and b_k == 1:
                for k in range(length):
                    total += a[j * a_j + k] * b[j * b_j + k]
            else:
                for k in range(length):
                    total += a[j * a_j + k * a_k] * b[j * b_j + k * b_k]
            y[j * y_j] += scale * total


@_helper
def _product(table: ndarray, numbers: ndarray, scratch: int) -> None:
    """y = max(scale · a b + β c, floor), for each matrix in a stack. The three sizes are y's.

    The last row of the table holds the length of a's rows. b is copied to the scratch, in strips.
    """
    height, width, length = table[0, 2], table[0, 3], table[5, 0]
    y_row, a_row, a_step, b_row, b_step = table[1, 2], table[2, 2], table[2, 3], table[3, 2], table[3, 3]
    edge = scratch + 4 * DEPTH * SPAN
    for n in range(table[0, 1]):
        for k in range(0, length, DEPTH):
            depth, source = min(DEPTH, length - k), 1 if k else 4  # later passes add to y
            c_row, c_step = table[source, 2], table[source, 3]
            beta = np.float32(1) if k else numbers[1]
            floor = numbers[2] if k + depth == length else np.float32(-np.inf)
            for left in range(0, width, SPAN):
                right = min(left + SPAN, width)
                for j in range(left, right, WIDTH):
                    b = table[3, 0] + 4 * (n * table[3, 1] + k * b_row + j * b_step)
                    _copy(
                        depth,
                        min(WIDTH, width - j),
                        scratch + 4 * depth * (j - left),
                        WIDTH,
                        1,
                        b,
                        b_row,
                        b_step,
                    )
                for i in range(0, height, HEIGHT):
                    rows = min(HEIGHT, height - i)
                    a = table[2, 0] + 4 * (n * table[2, 1] + i * a_row + k * a_step)
                    for j in range(left, right, WIDTH):
                        columns, b = min(WIDTH, width - j), scratch + 4 * depth * (j - left)
                        y = table[1, 0] + 4 * (n * table[1, 1] + i * y_row + j)
                        c = table[source, 0] + 4 * (n * table[source, 1] + i * c_row + j * c_step)
                        whole = columns == WIDTH and c_step == 1  # or `edge` stands in for the tile
                        to, to_row, at, row = (y, y_row, c, c_row) if whole else (edge, WIDTH, edge, WIDTH)
                        if not whole:
                            _copy(rows, columns, edge, WIDTH, 1, c, c_row, c_step)
                        tile(rows, depth, to, to_row, a, a_row, a_step, b, at, row, numbers[0], beta, floor)
                        if not whole:
                            _copy(rows, columns, y, y_row, 1, edge, WIDTH, 1)


@numba.njit(cache=True, nogil=True, **_OPTIONS)
def run(tables: ndarray, numbers: ndarray, at: ndarray, scratch: int) -> None:
    """`scratch` is the address of `SCRATCH` float32 values, and `at` has room for 2 × 4 integers."""
    for n in range(len(tables)):
        if tables[n, 0, 0] == PRODUCT:
            _product(tables[n], numbers[n], scratch)
        elif tables[n, 0, 0] == DOT:
            _dot(tables[n], numbers[n, 0])
        else:
            _elementwise(tables[n], numbers[n, 0], scratch, at)
