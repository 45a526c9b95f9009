"""The CPU's counterpart of a CUDA graph: a function's tensor operations, recorded once and played again.

Playing does the same arithmetic on fixed memory, so the results are the same to the bit. It saves the
function's Python, autograd's bookkeeping, every view and every allocation.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from deeprl.errors import UserError
from deeprl.nn.numerics import denormals

ARITHMETIC = ("add", "sub", "rsub", "mul", "div")
# NumPy gives these the same bits as PyTorch, and takes a fifth of the time to start on them.
UFUNCS: dict[str, Any] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative},
    **{"gt": np.greater, "ge": np.greater_equal, "le": np.less_equal, "eq": np.equal, "abs": np.absolute},
    **{"rsub": lambda a, b, out: np.subtract(b, a, out), "clone": lambda a, out: np.copyto(out, a)},
}
SMALL = 8192  # elements, up to which starting is most of the work
PRODUCTS = (torch.ops.aten.bmm.default, torch.ops.aten.baddbmm.default)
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
    """Moves each temporary into the memory of one that is finished with, so that they stay in the cache."""
    last = {address: k for k, call in enumerate(calls) for address in call.reads | call.writes}
    homes: dict[int, torch.UntypedStorage] = {}
    free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
    for k, call in enumerate(calls):
        for storage in (tensor.untyped_storage() for tensor in call.made if tensor is not None):
            if storage.data_ptr() not in results:
                homes[storage.data_ptr()] = (free[storage.nbytes()] or [storage]).pop()
        for address in (call.reads | call.writes) & homes.keys():
            if last[address] == k:
                free[homes[address].nbytes()].append(homes[address])

    def moved(tensor: Tensor) -> Tensor:
        home = homes.get(tensor.untyped_storage().data_ptr(), tensor.untyped_storage())
        return tensor.new_empty(0).set_(home, tensor.storage_offset(), tensor.shape, tensor.stride())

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


def _in_numpy(name: str, call: Call) -> Callable[[], Any] | None:
    """The call on NumPy's views of its tensors, if it is small and plain arithmetic in one precision."""
    options = {key: value for key, value in call.kwargs.items() if key not in ("out", "memory_format")}
    if options or len(call.args) > 2 or name.rstrip("_") not in UFUNCS:
        return None
    out = call.made[0] if call.made else call.kwargs.get("out", call.args[0])
    types = {x.dtype if isinstance(x, Tensor) else torch.float32 for x in call.args}
    if out.numel() > SMALL or types != {torch.float32}:
        return None
    arrays = [x.numpy() if isinstance(x, Tensor) else np.array(x, np.float32) for x in (*call.args, out)]
    return partial(UFUNCS[name.rstrip("_")], *arrays)


def _bound(call: Call) -> Callable[[], Any]:
    op, args, kwargs, made = call[:4]
    name = op.overloadpacket.__name__
    if quicker := _in_numpy(name, call):
        return quicker
    if name.rstrip("_") in ARITHMETIC and len(args) == 2 and isinstance(args[1], int | float) and not kwargs:
        # PyTorch would make a tensor of the number on every call.
        args = (args[0], torch.tensor(args[1], dtype=torch.result_type(*args)))
        args = args[::-1] if name == "rsub" else args
        op = getattr(torch.ops.aten, name.removeprefix("r")).Tensor
    writer, outs = _with_out(op)
    if not made:
        return partial(op._op, *args, **kwargs)
    if outs and all(tensor is not None for tensor in made):
        return partial(writer._op, *args, **kwargs, **dict(zip(outs, made)))
    return lambda: [a.copy_(b) for a, b in zip(made, tree_leaves(op(*args, **kwargs))) if a is not None]


def _on_threads(threads: int, step: Callable[[], Any]) -> Any:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    with denormals(flushed=False):  # or new threads would inherit the flushing, and outlive the job
        result = step()
    torch.set_num_threads(before)
    return result


def _divides(call: Call, threads: int) -> bool:
    """Whether this is a large matrix product that rounds the same on several threads as on one."""
    if threads == 1 or call.op not in PRODUCTS or call.args[-2].numel() * call.args[-1].shape[-1] < LARGE:
        return False
    rng = torch.Generator().manual_seed(0)
    trial = partial(call.op, *(torch.empty_like(x).normal_(generator=rng) for x in call.args), **call.kwargs)
    return torch.equal(trial(), _on_threads(threads, trial))


@torch.inference_mode()
def _play(steps: list[Callable[[], Any]]) -> None:
    with np.errstate(all="ignore"):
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
        plain = [_bound(call) for call in calls]
        divided = [
            partial(_on_threads, threads, s) if _divides(c, threads) else s for c, s in zip(calls, plain)
        ]
    if divided == plain:
        return partial(_play, plain), results
    return _whichever_is_faster(partial(_play, plain), partial(_play, divided)), results
