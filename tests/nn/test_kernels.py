"""The compiled loop against PyTorch in float64, on every layout that a view can have."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from deeprl.nn import lowering, tape
from deeprl.nn.capture import captured

aten = torch.ops.aten
SIZES = st.sampled_from([1, 2, 5, 6, 16, 33, 70])
LAYOUTS = st.sampled_from(["plain", "transposed", "sliced", "row", "column", "scalar"])
ARITHMETIC = {
    "add": lambda a, b, c: torch.add(a, b, alpha=0.3),
    "sub": lambda a, b, c: 2 - (a - b),
    "addcmul": lambda a, b, c: (a + 0).addcmul_(b, c, value=-2),
    "div": lambda a, b, c: -a / (b.square() + 1).sqrt(),
    "lerp": lambda a, b, c: torch.lerp(a, b, c),
    "clamp": lambda a, b, c: a.clamp(b, c).clamp(max=0.5),
    "relu": lambda a, b, c: aten.threshold_backward(a, b.relu(), 0),
    "cat": lambda a, b, c: torch.cat([a, b.clone(), c], 1),
    "sum": lambda a, b, c: a.sum(1, keepdim=True) + b.mean(-1, keepdim=True) + c.mean((0,)),
    "norm": lambda a, b, c: torch.linalg.vector_norm(a.contiguous(), dim=(1, 2)) + b.contiguous().mean(),
}


def view(layout, shape, seed):
    x = torch.randn(shape[0], *[2 * size + 1 for size in shape[1:]], generator=torch.manual_seed(seed))
    _, rows, columns = shape
    return {
        "plain": x[:, :rows, :columns].contiguous(),
        "transposed": x[:, :rows, :columns].mT.contiguous().mT,
        "sliced": x[:, 1::2, 1::2],
        "row": x[:, :1, :columns].expand(shape),
        "column": x[:, :rows, :1].expand(shape),
        "scalar": x[0, 0, 0].expand(shape),
    }[layout]


def check(function, *inputs, threads=1):
    """Every call must be compiled, and the tape must compute its result anew."""
    with tape.Recorder() as recorder:
        function(*inputs)
    assert all(map(tape._instructions, recorder.calls))
    play, result = tape.record(lambda: function(*inputs), threads)
    result.fill_(math.nan)
    play()
    torch.testing.assert_close(result, function(*(x.double() for x in inputs)).float(), atol=2e-4, rtol=1e-5)
    return play, result


@settings(max_examples=25)
@pytest.mark.parametrize("name", ARITHMETIC)
@given(shape=st.tuples(st.integers(1, 3), SIZES, SIZES | st.just(1100)), layouts=st.tuples(*[LAYOUTS] * 3))
def test_arithmetic(name, shape, layouts):
    check(ARITHMETIC[name], *(view(layout, shape, k) for k, layout in enumerate(layouts)))


@settings(max_examples=200)
@given(
    st.tuples(st.integers(1, 3), SIZES, SIZES | st.just(600), SIZES),
    st.tuples(*[LAYOUTS] * 3),
    st.sampled_from([0, 1, -0.5]),
    st.booleans(),
)
def test_products(sizes, layouts, beta, relu):
    def layer(c, a, b):
        y = torch.baddbmm(c, a, b, beta=beta, alpha=0.5)
        return y.relu_() if relu else y

    count, rows, inner, columns = sizes
    shapes = (count, rows, columns), (count, rows, inner), (count, inner, columns)
    check(layer, *(view(layout, shape, k) for k, (layout, shape) in enumerate(zip(layouts, shapes))))


def test_threads_change_no_bit_of_a_large_product():
    play, result = check(
        torch.bmm, view("plain", (1, 250, 300), 0), view("plain", (1, 300, 270), 1), threads=3
    )
    alone = result.clone()
    result.zero_()
    play()  # the second call tries the threads
    assert torch.equal(result, alone)


def test_a_nan_passes_through_a_layer_and_stays_in_its_run():
    x, weight = torch.ones(2, 7, 5), torch.ones(2, 5, 20)
    layer = captured(lambda x: torch.bmm(x, weight).relu_().clamp(max=3), [x], [])
    x[0, 0, 0] = math.nan
    y = layer(x)
    assert y[0, 0].isnan().all() and (y[0, 1:] == 3).all() and (y[1] == 3).all()


def test_other_types_are_left_to_pytorch():
    x = torch.ones(3, dtype=torch.float64)
    assert not lowering.lowered("add", x, (x, x), {})
