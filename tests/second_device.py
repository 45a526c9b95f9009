"""An emulated GPU for CPU-only PyTorch. Importing this changes the process, so tests use it in a new one.

Its tensors are real ones of another device type, kept in host memory and computed by the CPU's kernels. As
CUDA does, it refuses `.numpy()`, operations that mix devices, use in a forked child, and any copy to or from
the host during a capture.
"""

import os
import weakref
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from deeprl.training import neural_plan

_setup_privateuseone_for_python_backend("gpu")
DEVICE, OWNER = torch.device("gpu", 0), os.getpid()
CPU_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
counts = Counter()


class Graph:
    """A captured list of calls. `alive` holds those that have not been freed."""

    alive, capturing = weakref.WeakSet(), None

    def __init__(self):
        self.calls = []
        Graph.alive.add(self)

    @torch.inference_mode()
    def replay(self):
        counts["replays"] += 1
        for call in self.calls:
            call()


@contextmanager
def capture_into(graph):
    Graph.capturing = graph
    try:
        yield
    finally:
        Graph.capturing = None


def device_view(host, tensor=None):
    """A device tensor on a host tensor's memory: a new one, or `tensor`."""
    memory = host.untyped_storage()
    alias = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), DEVICE, memory.nbytes())
    alias.host = memory
    tensor = torch._C._acc.create_empty_tensor((0,), host.dtype) if tensor is None else tensor
    point = torch.ops.aten.set_.source_Storage_storage_offset
    point.redispatch(CPU_KERNELS, tensor, alias, host.storage_offset(), host.shape, host.stride())
    return tensor


def host_view(tensor):
    if tensor.is_cpu:
        return tensor
    empty = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return empty.set_(tensor.untyped_storage().host, tensor.storage_offset(), tensor.shape, tensor.stride())


def refuse_what_cuda_would(op, args, kwargs):
    on_host = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.is_cpu]
    copies = op is torch.ops.aten.copy_.default
    if not copies and any(x.ndim for x in on_host):  # a scalar may stay on the host
        raise RuntimeError(f"{op}: expected all tensors to be on the same device")
    reads_back = (copies and args[0].is_cpu) or bool(NEEDS_VALUES & {*op.tags})
    counts["reads"] += reads_back
    if Graph.capturing and (reads_back or (copies and on_host)):
        raise RuntimeError(f"{op}: operation not permitted when stream is capturing")


def recompute(call, results):
    for old, new in zip(tree_leaves(results), tree_leaves(call())):
        if old is not None:
            old.copy_(new)


def kernel(op, *args, **kwargs):
    if os.getpid() != OWNER:
        raise RuntimeError(f"{op}: cannot use the device in a forked subprocess")
    if op.is_view:
        return op.redispatch(CPU_KERNELS, *args, **kwargs)
    refuse_what_cuda_would(op, args, kwargs)
    host_args, host_kwargs = tree_map_only(torch.Tensor, host_view, (args, kwargs))
    call = partial(op, *host_args, **host_kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
    by_name = dict(zip((x.name for x in op._schema.arguments), args)) | kwargs
    written = [by_name[x.name] for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]
    results = call()
    if Graph.capturing and "empty" not in op.__name__:
        Graph.capturing.calls.append(call if written else partial(recompute, call, results))
    if not written:
        return tree_map_only(torch.Tensor, device_view, results)
    for tensor, host in zip(written, tree_leaves(results)):
        if tensor.shape != host.shape:  # an `out=` that the kernel has resized
            device_view(host, tensor)
    return written[0] if len(written) == 1 else tuple(written)


def register_kernels():
    """Each operation with a CPU kernel goes to it whole. A composite one would resize outputs by itself."""
    fallback, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    fallback.fallback(kernel, "PrivateUse1")
    for full_name in torch._C._dispatch_get_all_op_names():
        (namespace, _, name), has = (
            full_name.partition("::"),
            partial(torch._C._dispatch_has_kernel_for_dispatch_key, full_name),
        )
        if namespace == "aten" and (name in WHOLE or has("CPU")) and not has("CompositeImplicitAutograd"):
            packet, _, overload = name.partition(".")
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            aten.impl(name, partial(kernel, op), "PrivateUse1")
    return fallback, aten


def stand_in_for_cuda():
    neural_plan.choose_device = lambda name: "cpu" if name == "cpu" else "gpu"
    cuda, stream = torch.cuda, SimpleNamespace(wait_stream=lambda other: None)
    cuda.Stream = cuda.current_stream = lambda: stream
    cuda.stream, cuda.CUDAGraph, cuda.graph = lambda _: nullcontext(), Graph, capture_into
    cuda.mem_get_info, cuda.get_device_name = lambda: (80e9, 80e9), lambda: "second device"
    torch.Tensor.is_cuda = property(lambda self: self.device.type == "gpu")


WHOLE = ("copy_", "convolution", "convolution_backward")
LIBRARIES = register_kernels()  # the kernels last as long as these do
stand_in_for_cuda()
