"""The values that an actor is held to: some of the observation's, and products of them."""

from collections.abc import Sequence
from functools import reduce
from itertools import product

import torch
from torch import Tensor, nn

from deeprl.envs.encoding import Encoding
from deeprl.errors import UserError
from deeprl.nn.spec import Spec
from deeprl.text import abridged, normal

Term = tuple[int, ...]  # the places in a flat observation whose values are multiplied


def names_of(spec: Spec) -> Encoding:
    """Values that have no names of their own are `obs_0`, `obs_1` and so on."""
    size = spec.size if spec.actor_features is None else spec.actor_features.shape[-1]
    return spec.encoding or Encoding([f"obs_{k}" for k in range(size)])


def terms_of(columns: Sequence[int | str], names: Encoding) -> list[Term]:
    """A column is a place, a name, or names joined by `*`. A category has a term for each of its labels."""

    def places(column: int | str) -> Sequence[int]:
        if isinstance(column, int) and column < sum(names.widths):
            return [column]
        if normal(str(column)) not in names.places:
            raise UserError(
                f"algo.actor.columns has {column}, but takes {abridged(names.columns)}, products such as "
                f"a*b, or numbers from 0 to {sum(names.widths) - 1}"
            )
        return names.places[normal(str(column))]

    factors = (column.split("*") if isinstance(column, str) else [column] for column in columns)
    if not (terms := [term for each in factors for term in product(*map(places, each))]):
        raise UserError("algo.actor.columns is empty: name some columns, or leave it out")
    return terms


class Terms(nn.Module):
    """Maps scaled observations to the values of `terms`."""

    index: Tensor
    features: Tensor | None

    def __init__(self, terms: Sequence[Term], spec: Spec) -> None:
        super().__init__()
        self.terms, features, degree = terms, spec.actor_features, max(map(len, terms))
        padded = [[*(k + 1 for k in term), *[0] * (degree - len(term))] for term in terms]  # 0 picks a 1
        self.register_buffer("index", torch.tensor(padded).T.contiguous(), persistent=False)
        features = None if features is None else features.to(torch.get_default_device())
        self.register_buffer("features", features, persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        x = obs if self.features is None else torch.bmm(obs, self.features)
        x = torch.cat([torch.ones_like(x[..., :1]), x], -1)
        return reduce(torch.mul, (x.index_select(-1, factor) for factor in self.index.unbind()))
