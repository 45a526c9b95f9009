"""A linear actor as a rule that people can read."""

import math
from collections import defaultdict
from itertools import compress, product

import numpy as np

from deeprl.envs.spaces import Codec
from deeprl.envs.terms import Term
from deeprl.errors import UserError
from deeprl.nn.actor import Actor, Policy
from deeprl.nn.spec import Spec
from deeprl.nn.terms import names_of

Rule = dict[str, dict[str, float]]
CONSTANT = "1"


def is_linear(policy: Policy, spec: Spec) -> bool:
    network = policy.get_submodule("actor.network")
    return spec.features is None and network.encoder is None and not network.get_submodule("mlp").hidden


def _unscaled(terms: list[Term], weights: np.ndarray, policy: Policy) -> dict[Term, np.ndarray]:
    """Multiplies out each Π (x − mean) / std."""
    mean, std = (x.double().numpy().ravel() for x in (policy.scaler.mean, policy.scaler.std))
    found: dict[Term, np.ndarray] = defaultdict(lambda: np.zeros(weights.shape[1]))
    for term, weight in zip(terms, weights):
        for kept in product((True, False), repeat=len(term)):
            if factor := math.prod((1 if keep else -mean[k]) / std[k] for k, keep in zip(term, kept)):
                found[tuple(compress(term, kept))] += factor * weight
    return found


def coefficients(policy: Policy, spec: Spec, codec: Codec) -> Rule:
    """The outputs are each discrete action's score less the first's, or each action value before its tanh."""
    actor, names = policy.actor, names_of(spec)
    if not isinstance(actor, Actor) or not is_linear(policy, spec):
        raise UserError("only a linear actor has a rule: train with algo.actor.hidden=[]")
    layer = actor.get_submodule("network.mlp.output")
    weights = np.vstack([layer.get_parameter(name)[0].detach().double() for name in ("bias", "weight")])
    weights = weights[:, : spec.actions]
    outputs = [f"action_{k}" for k in range(spec.actions)]
    if spec.discrete:
        numbers = range(spec.actions) if codec.compound else range(codec.start, codec.start + spec.actions)
        weights, outputs = weights - weights[:, :1], [*map(str, names.actions or numbers)]
    terms = [(k,) for k in range(spec.size)] if actor.terms is None else actor.terms.terms
    found = _unscaled([(), *terms], weights, policy)
    for name in names.categories:  # one label always holds, so they can carry the constant
        if () in found and all((k,) in found for k in names.places[name]):
            constant = found.pop(())
            for k in names.places[name]:
                found[k,] += constant
    flat = names.flat_names
    named = {" * ".join(flat[k] for k in term) or CONSTANT: x for term, x in found.items()}
    return {
        output: {term: float(x[k]) for term, x in named.items()}
        for k, output in enumerate(outputs)
        if k or not spec.discrete
    }
