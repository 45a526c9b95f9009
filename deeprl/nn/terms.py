"""The layer that computes an actor's terms."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn

from deeprl.envs.encoding import Encoding
from deeprl.envs.terms import Term, factors, numbered
from deeprl.nn.spec import Spec


def names_of(spec: Spec) -> Encoding:
    return spec.encoding or numbered(
        spec.size if spec.actor_features is None else spec.actor_features.shape[-1]
    )


class Terms(nn.Module):
    """Maps scaled observations to the values of `terms`."""

    index: Tensor
    features: Tensor | None

    def __init__(self, terms: Sequence[Term], spec: Spec) -> None:
        super().__init__()
        self.terms, features = terms, spec.actor_features
        self.register_buffer("index", torch.tensor(factors(terms)), persistent=False)
        features = None if features is None else features.to(torch.get_default_device())
        self.register_buffer("features", features, persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        x = obs if self.features is None else torch.bmm(obs, self.features)
        x = torch.cat([torch.ones_like(x[..., :1]), x], -1)
        return reduce(torch.mul, (x.index_select(-1, factor) for factor in self.index.unbind()))
