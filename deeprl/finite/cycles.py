"""Where an undiscounted process can go round for ever, and how it gets out. Graph searches only."""

from dataclasses import replace

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.sparse import csgraph

from deeprl.finite.mdp import MDP


def _leaks(kernel: sparse.csr_array) -> ndarray:
    """The probability that each row loses to an ending or a discount, and 0 if that is only rounding."""
    lost = 1 - kernel.sum(1)
    return np.where(lost > 1e-12, lost, 0.0)


def closed_classes(chain: sparse.csr_array) -> ndarray:
    """Numbers the sets of states that the (S, S) `chain` never leaves nor discounts in; −1 for others."""
    count, label = csgraph.connected_components(chain > 0, connection="strong")
    source, target = (chain > 0).nonzero()
    leaks = np.zeros(count, bool)
    leaks[label[source[label[source] != label[target]]]] = True
    leaks[label[_leaks(chain) > 0]] = True
    return np.where(leaks[label], -1, label)


def reachable(chain: sparse.csr_array, sources: ndarray) -> ndarray:
    """Whether the (S, S) `chain` leads to each state from any of the states numbered in `sources`."""
    return np.isfinite(csgraph.dijkstra(chain > 0, indices=sources, min_only=True, unweighted=True))


def endless(mdp: MDP, allowed: ndarray) -> ndarray:
    """(S, A): the `allowed` actions that can be followed by others of them for ever, undiscounted."""
    pairs = np.flatnonzero(allowed.ravel() & (_leaks(mdp.discounted) == 0))
    kernel, owner = mdp.discounted[pairs].tocoo(), pairs // mdp.actions
    source, target = owner[kernel.row], kernel.col
    graph = sparse.csr_array((np.ones(len(source)), (source, target)), (mdp.states, mdp.states))
    label = csgraph.connected_components(graph, connection="strong")[1]
    kept = np.ones(len(pairs), bool)
    kept[kernel.row[label[source] != label[target]]] = False
    # A state that is left with no action takes with it every action that may lead to it.
    count = np.bincount(owner[kept], minlength=mdp.states)
    lost = np.unique(target[kept[kernel.row] & (count[target] == 0)]).tolist()
    into = kernel.tocsc()
    starts, rows, owners, left, keeps = (x.data for x in (into.indptr, into.indices, owner, count, kept))
    for state in lost:  # memoryviews, since they are indexed several times faster than arrays
        for row in rows[starts[state] : starts[state + 1]]:
            if keeps[row]:
                keeps[row] = False
                left[owners[row]] -= 1
                if not left[owners[row]]:
                    lost.append(owners[row])
    found = np.zeros(allowed.shape, bool)
    found.flat[pairs[kept]] = True
    return found


def with_stop(mdp: MDP, where: ndarray) -> MDP:
    """`mdp` with a further, last action that ends the episode unpaid, in the states that `where` marks."""
    states = np.flatnonzero(where)
    counts = np.column_stack([np.diff(mdp.offsets).reshape(mdp.available.shape), where])
    places = mdp.offsets[(states + 1) * mdp.actions]
    return replace(
        mdp,
        action_names=[*mdp.action_names, "stop"],
        offsets=np.concatenate([[0], np.cumsum(counts)]),
        next_state=np.insert(mdp.next_state, places, states),
        probability=np.insert(mdp.probability, places, 1),
        reward=np.insert(mdp.reward, places, 0),
        time=np.insert(mdp.time, places, 1),
        discount=np.insert(mdp.discount, places, 0),
        ends=np.insert(mdp.ends, places, True),
    )


def way_out(mdp: MDP, toll: ndarray) -> ndarray:
    """Each state's first action on a likely path to an ending or a discount; −1 if there is no path.

    A path's length is its −log probability plus the (S, A) `toll` of its actions, which is ∞ to bar one.
    """
    pairs = np.flatnonzero(np.isfinite(toll))
    kernel = mdp.discounted[pairs]
    leak, edges = _leaks(kernel), kernel.tocoo()
    leaky, real = np.flatnonzero(leak), edges.data > 0
    # The search runs backwards over a node for each state, then one for each pair, then one for the end.
    nodes, end = mdp.states + np.arange(len(pairs)), mdp.states + len(pairs)
    source = np.concatenate([np.full(len(leaky), end), edges.col[real], nodes])
    target = np.concatenate([nodes[leaky], nodes[edges.row[real]], pairs // mdp.actions])
    length = 1e-3 + np.concatenate([-np.log(leak[leaky]), -np.log(edges.data[real]), toll.flat[pairs]])
    graph = sparse.csr_array((length, (source.astype(np.int32), target.astype(np.int32))), (end + 1, end + 1))
    via = csgraph.dijkstra(graph, indices=end, return_predecessors=True)[1][: mdp.states]
    return np.where(via >= 0, pairs[np.maximum(via - mdp.states, 0)] % mdp.actions, -1)
