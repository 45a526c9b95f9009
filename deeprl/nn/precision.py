"""Which layers multiply in bfloat16 during an update. Weights, optimisers and all else stay in float32."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn

from deeprl.nn.layers import MLP, Linear

# Below these sizes, converting costs more than the faster product saves.
CPU_WEIGHTS = 256**2  # in one run's layer
CUDA_WEIGHTS = 2**22  # in the whole stack's


def _pays(weight: Tensor) -> bool:
    if weight.is_cuda:
        return weight.numel() >= CUDA_WEIGHTS and torch.cuda.is_bf16_supported(including_emulation=False)
    return weight[0].numel() >= CPU_WEIGHTS and bool(get_host_cpu_features().get("avx512bf16"))


def coarse_layers(agent: nn.Module, precision: str) -> list[Linear]:
    """Hidden layers only: an output needs more than bfloat16's three digits."""
    hidden = [layer for part in agent.modules() if isinstance(part, MLP) for layer in part.hidden]
    return [
        layer
        for layer in hidden
        if isinstance(layer, Linear)
        and (precision == "bfloat16" or (precision == "auto" and _pays(layer.weight)))
    ]


@contextmanager
def in_bfloat16(layers: Sequence[Linear]) -> Iterator[None]:
    for layer in layers:
        layer.product_type = torch.bfloat16
    try:
        yield
    finally:
        for layer in layers:
            layer.product_type = None
