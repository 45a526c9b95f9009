"""A module's state as NumPy arrays that lead with the run axis, so that runs can be split and joined."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from deeprl.naming import is_ours

Arrays = dict[str, np.ndarray]


def is_users(module: nn.Module) -> bool:
    return not is_ours(type(module)) and not type(module).__module__.startswith("torch.")


def _modules(root: nn.Module, without: tuple[type, ...]) -> Iterator[tuple[str, nn.Module]]:
    """Each once, with the prefix of its names."""
    left_out: tuple[str, ...] = ()
    for name, module in root.named_modules():
        if isinstance(module, without):
            left_out += (f"{name}.",)
        elif not name.startswith(left_out):
            yield name and f"{name}.", module


def tensors(root: nn.Module, without: tuple[type, ...] = ()) -> dict[str, Tensor]:
    """Parameters and persistent buffers, sharing their memory, but for those in modules of some types."""
    return {
        prefix + name: tensor.detach()
        for prefix, module in _modules(root, without)
        for name, tensor in (module._parameters | module._buffers).items()
        if tensor is not None and name not in module._non_persistent_buffers_set
    }


def attributes(root: nn.Module, kind: type | tuple[type, ...], without: tuple[type, ...] = ()) -> dict:
    """The plain attributes of one type that users' own classes hold."""
    return {
        prefix + name: value
        for prefix, module in _modules(root, without)
        if is_users(module)
        for name, value in vars(module).items()
        if isinstance(value, kind) and name != "training"
    }


def arrays(root: nn.Module, runs: int, without: tuple[type, ...] = ()) -> Arrays:
    """Copies of the `tensors`, and of the numbers that users' classes keep, such as a count of updates."""
    found = {name: np.full(runs, value) for name, value in attributes(root, (int, float), without).items()}
    for name, tensor in tensors(root, without).items():
        array = tensor.cpu().numpy().copy()
        found[name] = array if array.shape[:1] == (runs,) else array.reshape(runs, -1, *array.shape[1:])
    return found


def load(root: nn.Module, saved: Mapping[str, np.ndarray], without: tuple[type, ...] = ()) -> None:
    """The inverse of `arrays`. Names that belong to no module of `root` are passed over."""
    own = tensors(root, without)
    for name, tensor in own.items():
        tensor.copy_(torch.from_numpy(saved[name].reshape(tensor.shape)))
    if others := saved.keys() - own.keys():
        users = {prefix: module for prefix, module in _modules(root, without) if is_users(module)}
        for name in others:
            key = name.rpartition(".")[2]
            if (module := users.get(name.removesuffix(key))) is not None and key.isidentifier():
                setattr(module, key, saved[name][0].item())
