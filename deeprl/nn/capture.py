"""Repeats a function's tensor operations without its Python: as a CUDA graph, or a tape on the CPU.

The function must do the same operations on every call, on inputs of fixed shapes, and keep its state
in tensors that it changes in place. What it returns is overwritten by the next call.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from deeprl.errors import UserError


class NoReadsOnHost(TorchFunctionMode):
    """Refuses the ways of reading a tensor that a recording cannot see, and so would freeze."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (Tensor.tolist, Tensor.numpy, Tensor.__array__):
            raise UserError(f"{function.__name__} reads a tensor's values, so it needs algo.capture=false")
        return function(*args, **kwargs or {})


def _cuda_graph(function: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            function()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        results = function()
    return graph.replay, results


def captured(
    function: Callable[..., Any], inputs: Sequence[Tensor], state: Sequence[Tensor], threads: int = 1
) -> Callable:
    """The calls that capturing needs leave `state` as it was."""
    from deeprl.nn import tape

    slots, saved = [x.clone() for x in inputs], [x.clone() for x in state]
    bound = partial(function, *slots)
    play, results = _cuda_graph(bound) if slots[0].is_cuda else tape.record(bound, threads)
    for tensor, before in zip(state, saved):
        tensor.copy_(before)

    def call(*arguments: Tensor) -> Any:
        for slot, argument in zip(slots, arguments):
            slot.copy_(argument)
        play()
        return results

    return call
