"""An ordinary PyTorch module, written for one run, as a stack with its own weights for each run."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import product

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from deeprl import seeding
from deeprl.errors import UserError

Shape = tuple[int, ...]


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _agree(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and torch.allclose(a, b, rtol=1e-3, atol=1e-4 * float(a.abs().max()))


def _checked(make: Callable[[Shape], nn.Module], shape: Shape, x: Tensor) -> tuple[nn.Module, Tensor]:
    """A new module and its output for `x`. A row's output must depend on that row and the weights alone."""
    module = make(shape)
    if not isinstance(module, nn.Module):
        raise UserError(f"an encoder must be a torch.nn.Module, not {type(module).__name__}")
    name, y = type(module).__name__, module(x)  # the first call also sizes lazy layers
    if not isinstance(y, Tensor) or y.shape[:1] != x.shape[:1] or y.dtype != torch.float32:
        raise UserError(f"{name} must map a (batch, *{shape}) tensor to one float32 tensor of (batch, size)")
    for part in module.modules():  # whatever it computes with is then stacked and saved
        for key, value in (vars(part) | part._buffers).items():
            if isinstance(value, Tensor):
                delattr(part, key)
                part.register_buffer(key, value)
    before, stream = copy.deepcopy(_tensors(module)), torch.get_rng_state()
    again, alone = module(x), module(x[:2])
    if not torch.equal(stream, torch.get_rng_state()):
        raise UserError(
            f"{name} draws random numbers, as dropout does, so it is no fixed function: remove that"
        )
    unchanged = all(torch.equal(before[key], tensor) for key, tensor in _tensors(module).items())
    if not (unchanged and torch.equal(y, again) and _agree(y[:2], alone)):
        raise UserError(
            f"{name}'s output depends on other rows or on earlier calls, as batch norm's does: "
            "use LayerNorm or GroupNorm, and keep no state but weights"
        )
    return module, y.reshape(len(y), -1)


class Stacked(nn.Module):
    """Maps (runs, batch, ·) to (runs, batch, outputs), with a module of `make(shape)` for each run.

    Input columns beyond `shape`, such as an action mask's, are left out.

    Args:
        make: a class, or a function, whose module maps (batch, *shape) to (batch, outputs).
        seeds: one for each run. A module's initial weights follow from its seed and from `name`.
        copies: how many independent modules each run has. They are adjacent on the run axis.
    """

    def __init__(
        self,
        make: Callable[[Shape], nn.Module],
        shape: Shape,
        seeds: Sequence[int],
        name: str = "module",
        copies: int = 1,
    ) -> None:
        super().__init__()
        self.shape, device, built = shape, torch.get_default_device(), []
        with torch.device("cpu"), torch.no_grad():
            x = torch.randn(5, *shape, generator=torch.Generator().manual_seed(0))
            for seed, number in product(seeds, range(copies)):
                with seeding.OwnRandomness(seeding.integer(seed, name, number)):
                    built.append(_checked(make, shape, x))
            self.module, expected = built[0][0], torch.stack([y for _, y in built])
            self.outputs, each = expected.shape[-1], [_tensors(module) for module, _ in built]
            for key, tensor in each[0].items():
                tensor.data = torch.stack([tensors[key] for tensors in each])
            x = x.flatten(1).expand(len(built), -1, -1)
            # `vmap` makes grouped convolutions, which are slower on a CPU than one for each run.
            convolves = any(isinstance(part, nn.modules.conv._ConvNd) for part in self.module.modules())
            self.vectorized = len(built) > 1 and not (convolves and device.type == "cpu")
            try:
                found = self(x)
            except RuntimeError:  # `vmap` cannot follow a branch on a tensor's value, for instance
                self.vectorized = False
                found = self(x)
            if not _agree(expected, found):
                raise UserError(
                    f"each {type(self.module).__name__} has random values of its own that are not tensors, "
                    "so runs cannot be stacked: keep them in buffers"
                )
        self.to(device)

    def _one(self, tensors: dict[str, Tensor], x: Tensor) -> Tensor:
        return functional_call(self.module, tensors, x).reshape(x.shape[0], self.outputs)

    def forward(self, x: Tensor) -> Tensor:
        tensors, x = (
            _tensors(self.module),
            x[..., : math.prod(self.shape)].contiguous().unflatten(-1, self.shape),
        )
        if self.vectorized:
            return vmap(self._one)(tensors, x)
        by_run = zip(*(tensor.unbind() for tensor in (x, *tensors.values())))
        outputs = [self._one(dict(zip(tensors, own)), rows) for rows, *own in by_run]
        return torch.stack(outputs) if outputs[1:] else outputs[0][None]

    def unstacked(self, run: int = 0) -> nn.Module:
        """A copy of one run's module, as its author wrote it."""
        module = copy.deepcopy(self.module)
        for tensor in _tensors(module).values():
            tensor.data = tensor.data[run].clone()
        return module
