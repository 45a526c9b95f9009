"""A compiled loop that runs a list of float32 array operations, at next to no cost for each call.

An instruction is a 5 × 4 table of integers. Its first row holds the operation and three sizes. Each other
row holds an operand's address and its three strides, in elements: first the result y, and then a, b and c.
"""

from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba import types
from numba.extending import get_cython_function_address, intrinsic
from numpy import ndarray

MULTIPLY_ADD, DIVIDE, LERP, CLAMP, SQRT, GATE, DOT, PRODUCT = range(8)
BLOCK = 1024  # elements that are worked on together, in the first-level cache
SLOT = BLOCK + 80  # of scratch memory for each operand; the excess keeps them on different cache sets

llvmlite.binding.add_symbol("deeprl_sgemm", get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))
_sgemm = types.ExternalFunction("deeprl_sgemm", types.void(*[types.intp] * 13))
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_helper = numba.njit(no_cpython_wrapper=True, fastmath={"contract"}, **_OPTIONS)


@intrinsic
def _floats(_: Any, address: Any) -> Any:
    """The memory at an address, to be indexed like an array."""
    signature = types.CPointer(types.float32)(address)
    return signature, lambda context, builder, signature, arguments: builder.inttoptr(
        arguments[0], context.get_value_type(signature.return_type)
    )


@_helper
def _copy(rows: int, columns: int, to: int, to_row: int, to_step: int, at: int, row: int, step: int) -> None:
    for i in range(rows):
        y, x = _floats(to + 4 * i * to_row), _floats(at + 4 * i * row)
        if to_step == 1 and step == 1:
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
            y[k] = start + share * (end - start) if share < 0.5 else end + (share - np.float32(1)) * (end - start)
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


@numba.njit(no_cpython_wrapper=True, fastmath={"contract", "reassoc"}, **_OPTIONS)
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
def _product(table: ndarray) -> None:
    """BLAS's `sgemm` for each matrix. It takes all by address: c holds its ten other arguments, in order."""
    c = table[4, 0]
    for i in range(table[0, 1]):
        y = table[1, 0] + 4 * i * table[1, 1]
        a, b = table[2, 0] + 4 * i * table[2, 1], table[3, 0] + 4 * i * table[3, 1]
        _sgemm(c, c + 4, c + 8, c + 12, c + 16, c + 20, a, c + 24, b, c + 28, c + 32, y, c + 36)


@numba.njit(cache=True, nogil=True, **_OPTIONS)
def run(tables: ndarray, scales: ndarray, scratch: ndarray, at: ndarray) -> None:
    """`scratch` has 4 `SLOT`s of float32, and `at` 2 × 4 integers."""
    for n in range(len(tables)):
        if tables[n, 0, 0] == PRODUCT:
            _product(tables[n])
        elif tables[n, 0, 0] == DOT:
            _dot(tables[n], scales[n])
        else:
            _elementwise(tables[n], scales[n], np.intp(scratch.ctypes.data), at)
