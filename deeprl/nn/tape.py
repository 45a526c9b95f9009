"""The CPU's counterpart of a CUDA graph: a function's tensor operations, recorded once and played again.

Playing works on fixed memory, which saves the function's Python, autograd's bookkeeping, every view and every
allocation. Plain arithmetic and matrix products run in one compiled loop, and PyTorch does the rest.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import count, groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from deeprl.errors import UserError
from deeprl.nn import norm_relu
from deeprl.nn.kernels import PRODUCT, WIDTH
from deeprl.nn.lowering import Instruction, Program, fused, large_pages, lowered, product

LARGE = 256**3  # multiplications in a product that repays more threads


class Call(NamedTuple):
    """`made` are the new tensors that it returned. Memory is named by its address."""

    op: Any
    args: tuple
    kwargs: dict[str, Any]
    made: list[Tensor]
    reads: set[int]
    writes: set[int]


def _addresses(tree: Any) -> set[int]:
    return {leaf.untyped_storage().data_ptr() for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)}


class Recorder(TorchDispatchMode):
    """Lists every operation but views, the backward pass included, and keeps its tensors alive."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares importing it

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, op._schema.arguments
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags}:
            raise UserError(f"{op} depends on a tensor's values, so it needs algo.capture=false")
        result, given = op(*args, **kwargs), dict(zip((a.name for a in schema), args)) | kwargs
        reads = set() if op.overloadpacket.__name__.endswith("_like") else _addresses(given)
        if changed := _addresses([given[a.name] for a in schema if a.alias_info and a.alias_info.is_write]):
            self.calls.append(Call(op, args, kwargs, [], reads, changed))
        elif not _addresses(result) <= reads:
            self.calls.append(Call(op, args, kwargs, tree_leaves(result), reads, _addresses(result)))
        return result


def _needed(calls: list[Call], results: set[int]) -> list[Call]:
    """Leaves out what gives the same value every time, and what nothing uses, such as a loss's value."""
    made = _addresses([call.made for call in calls])
    changed = set().union(*(call.writes for call in calls if not call.made))
    constant, varying = set[int](), []
    for call in calls:
        random = torch.Tag.nondeterministic_seeded in call.op.tags
        if call.reads <= constant and not call.writes & changed and not random:
            constant |= call.writes
        else:
            varying.append(call)
    used, needed = set(results), []
    for call in reversed(varying):
        if call.writes & used or call.writes - made:
            used |= call.reads
            needed.append(call)
    return needed[::-1]


def _compacted(calls: list[Call], results: set[int]) -> list[Call]:
    """Moves the temporaries into one piece of memory, in which each reuses a place that is finished with."""
    last = {address: k for k, call in enumerate(calls) for address in call.reads | call.writes}
    homes, free, end = dict[int, range](), defaultdict[int, list[range]](list), 0
    for k, call in enumerate(calls):
        for storage in (tensor.untyped_storage() for tensor in call.made if tensor is not None):
            if (size := storage.nbytes()) and storage.data_ptr() not in results:
                if not free[size]:
                    free[size].append(range(end, end + size))
                    end += (size // 64 + 5) * 64  # whole cache lines, with a gap that staggers them
                homes[storage.data_ptr()] = free[size].pop()
        for address in (call.reads | call.writes) & homes.keys():
            if last[address] == k:
                free[len(homes[address])].append(homes[address])
    memory = large_pages(end)
    storages = {
        home: torch.from_numpy(memory[home.start : home.stop]).untyped_storage() for home in homes.values()
    }

    def moved(tensor: Tensor) -> Tensor:
        own = tensor.untyped_storage()
        storage = storages[homes[own.data_ptr()]] if own.data_ptr() in homes else own
        return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    return tree_map_only(Tensor, moved, calls)


@cache
def _with_out(op: Any) -> tuple[Any, list[str]]:
    """The form of `op` that writes into given tensors, and their names; no names if it has none."""
    inputs = [(a.name, a.type) for a in op._schema.arguments]
    for other in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        outs = [a.name for a in other._schema.arguments if a.is_out]
        if outs and [(a.name, a.type) for a in other._schema.arguments if not a.is_out] == inputs:
            return other, outs
    return op, []


def _bound(call: Call) -> Callable[[], Any]:
    """The call as PyTorch makes it, into the same tensors every time."""
    op, args, kwargs, made = call[:4]
    if not made:
        return partial(op._op, *args, **kwargs)
    if op in norm_relu.KERNELS:
        return partial(norm_relu.KERNELS[op], *norm_relu.rows(*args, *made))
    if op is torch.ops.aten._to_copy.default:
        return partial(made[0].copy_, args[0])
    writer, outs = _with_out(op)
    if outs and all(tensor is not None for tensor in made):
        return partial(writer._op, *args, **kwargs, **dict(zip(outs, made)))
    return lambda: [a.copy_(b) for a, b in zip(made, tree_leaves(op(*args, **kwargs))) if a is not None]


def _instructions(call: Call) -> list[Instruction]:
    result = call.made[0] if call.made else call.kwargs.get("out", call.args[0])
    return lowered(call.op.overloadpacket.__name__.removesuffix("_"), result, call.args, call.kwargs)


def _is_large(instruction: Instruction) -> bool:
    y, a = instruction.operands[:2]
    return instruction.operation == PRODUCT and y.numel() * a.shape[-1] >= LARGE


def _divided(instruction: Instruction, pool: ThreadPoolExecutor, threads: int) -> Callable[[], None]:
    """A product with its columns shared among threads, which changes none of its rounding."""
    y, a, b, c = instruction.operands
    width = -(-y.shape[-1] // (threads * WIDTH)) * WIDTH
    strips = zip(*(x.split(width, -1) for x in (y, b, c)))
    own, *others = (Program([product(y, a, b, c, *instruction[3:])]) for y, b, c in strips)

    def step() -> None:
        started = [pool.submit(other) for other in others]
        own()
        for each in started:
            each.result()

    return step


def _steps(calls: list[Call], threads: int) -> list[Callable[[], Any]]:
    """A step for each call that PyTorch makes, and one for all the calls between two of those."""
    steps, pool = list[Callable[[], Any]](), ThreadPoolExecutor(threads)
    for compiled, group in groupby(((call, _instructions(call)) for call in calls), lambda x: bool(x[1])):
        if not compiled:
            steps += [_bound(call) for call, _ in group]
            continue
        instructions = fused([instruction for _, some in group for instruction in some])
        for large, row in groupby(instructions, lambda x: threads > 1 and _is_large(x)):
            some = list(row)
            steps += [_divided(x, pool, threads) for x in some] if large else [Program(some)]
    return steps


@torch.inference_mode()
def _play(steps: list[Callable[[], Any]]) -> None:
    for step in steps:
        step()


def _whichever_is_faster(*two: Callable[[], None]) -> Callable[[], None]:
    """Threads are slower than none while other programs hold the cores, so both are timed all along."""
    seconds, calls = [0.0, 0.0], count(1)

    def play() -> None:
        k, began = (seconds[1] < seconds[0]) ^ (next(calls) % 50 == 0), time.perf_counter()
        two[k]()
        seconds[k] = (seconds[k] + time.perf_counter() - began) / 2

    return play


def record(function: Callable[[], Any], threads: int = 1) -> tuple[Callable[[], None], Any]:
    """Call `function`. Returns a function that repeats its operations, and the tensors they fill."""
    with Recorder() as recorder:
        results = function()
    kept = _addresses(results)
    with torch.inference_mode():
        calls = _compacted(_needed(recorder.calls, kept), kept)
        plain = _steps(calls, 1)
        if threads == 1 or not any(
            _is_large(x) for s in plain if isinstance(s, Program) for x in s.instructions
        ):
            return partial(_play, plain), results
        return _whichever_is_faster(partial(_play, plain), partial(_play, _steps(calls, threads))), results
