"""Refusing work that cannot fit, before it starts."""

import psutil

from deeprl.errors import UserError


def require_memory(needed: float, work: str, device: str = "cpu") -> None:
    """`needed` is in bytes, beyond what the process already holds."""
    free = psutil.virtual_memory().available
    if device != "cpu":
        import torch

        free = min(free, torch.cuda.mem_get_info()[0])
    if needed > free:
        raise UserError(
            f"{work} would need about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:.1f} GB is free"
        )
