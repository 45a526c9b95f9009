"""The innermost step of a matrix product, which Numba's vectoriser does not find by itself.

BLAS first copies both matrices, and leaves the bias and the ReLU to further passes. At the sizes of an
actor-critic's layers that takes a third of the time.
"""

from typing import Any

from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# A tile of the result fills most of the vector registers: two vectors in each row.
LANES, HEIGHT = (16, 8) if get_host_cpu_features().get("avx512f") else (8, 6)
WIDTH = 2 * LANES
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _emit(context: Any, code: Any, signature: Any, arguments: Any) -> None:
    rows, depth, y, y_row, a, a_row, a_step, b, c, c_row, alpha, beta, floor = arguments
    number, fused = rows.type, ("contract",)

    def at(address: Any, index: Any, stride: Any, kind: Any = _VECTOR, part: int = 0) -> Any:
        start = code.inttoptr(address, ir.FloatType().as_pointer())
        return code.bitcast(
            code.gep(start, [code.add(code.mul(index, stride), number(part))]), kind.as_pointer()
        )

    def spread(x: Any) -> Any:
        first = code.insert_element(_VECTOR(None), x, number(0))
        return code.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    def plus_product(total: Any, p: Any, q: Any) -> Any:
        return code.fadd(total, code.fmul(p, q, flags=fused), flags=fused)

    # A tile at the lower edge repeats its last row.
    last, parts = code.sub(rows, number(1)), (0, LANES)
    each = [code.select(code.icmp_signed("<", number(i), last), number(i), last) for i in range(HEIGHT)]
    sums = [[cgutils.alloca_once_value(code, _VECTOR(None)) for _ in parts] for _ in each]
    starts = [code.ptrtoint(at(a, i, a_row), number) for i in each]
    with cgutils.for_range(code, depth) as k:
        right = [code.load(at(b, k.index, number(WIDTH), part=part), align=4) for part in parts]
        for start, row in zip(starts, sums):
            left = spread(code.load(at(start, k.index, a_step, ir.FloatType())))
            for total, factor in zip(row, right):
                code.store(plus_product(code.load(total), left, factor), total)
    results = []
    for i, row in zip(each, sums):
        for part, total in zip(parts, row):
            added = code.fmul(spread(beta), code.load(at(c, i, c_row, part=part), align=4))
            x = plus_product(added, spread(alpha), code.load(total))
            x = code.select(code.fcmp_ordered("<", x, spread(floor)), spread(floor), x)
            results.append((x, at(y, i, y_row, part=part)))
    for x, place in results:  # only now, since c may be y
        code.store(x, place, align=4)


def _tile(
    _: Any, rows: Any, depth: Any, y: Any, y_row: Any, a: Any, a_row: Any, a_step: Any, b: Any, c: Any,
    c_row: Any, alpha: Any, beta: Any, floor: Any,
) -> Any:  # fmt: skip
    """y = max(α a b + β c, floor), for up to `HEIGHT` rows and exactly `WIDTH` columns.

    Matrices are given by their addresses and strides. b is contiguous, and has `depth` rows.
    """
    return types.void(*[types.intp] * 10, *[types.float32] * 3), _emit


tile: Any = intrinsic(_tile)
