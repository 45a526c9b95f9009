"""Hashes of rows of numbers. Run directories store them, so they must never change."""

import hashlib

import numpy as np
from numpy import ndarray

BLOCK_CELLS = 100_000


def scrambled(x: ndarray) -> ndarray:
    """A bijection of 64-bit numbers that spreads each bit over all (SplitMix64's last step)."""
    x = x.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    return x ^ (x >> np.uint64(31))


def row_hashes(*matrices: ndarray, grid: ndarray | None = None) -> ndarray:
    """64 bits for each row of the matrices, side by side, as float32 or rounded to multiples of `grid`."""
    width = sum(matrix.shape[1] for matrix in matrices)
    factors = np.frombuffer(hashlib.shake_128(b"deeprl").digest(8 * width), "<u8") | np.uint64(1)
    hashes, step = np.empty(len(matrices[0]), np.uint64), 1 + BLOCK_CELLS // width
    for begin in range(0, len(hashes), step):
        block = np.hstack([matrix[begin : begin + step] for matrix in matrices], dtype=np.float32)
        if grid is not None:
            block = np.rint(block / grid, dtype=np.float32)
        block += 0  # −0 becomes 0
        hashes[begin : begin + step] = scrambled(block.view(np.uint32) @ factors)
    return hashes
