"""PyTorch's global switches: set as this package needs them, and then put back as the caller had them."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def denormals(flushed: bool) -> Iterator[None]:
    """Whether denormal numbers, which are slow, count as zero in this thread."""
    before = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(flushed)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Float32 on the CPU with autograd on, and one thread, since it is the runs that share the cores."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield
