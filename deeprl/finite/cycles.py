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


def reachable(chain: sparse.sparray, sources: ndarray) -> ndarray:
    """Whether the (S, S) `chain` leads to each state from any of the states that `sources` marks."""
    graph, indices = sparse.csr_array(chain > 0), np.flatnonzero(sources)
    return np.isfinite(csgraph.dijkstra(graph, indices=indices, min_only=True, unweighted=True))


def _graph(kernel: sparse.coo_array, owner: ndarray) -> sparse.csr_array:
    """(S, S): where each state can lead. Row k of `kernel` is an action of the state `owner[k]`."""
    return sparse.csr_array((kernel.data, (owner[kernel.row], kernel.col)), (kernel.shape[1],) * 2) > 0


def _closed_under(mdp: MDP, pairs: ndarray) -> ndarray:
    """(S, A): the most of these `pairs` that lead only to states which keep one of them."""
    into, owner = (mdp.discounted[pairs] > 0).tocsc(), pairs // mdp.actions
    kept, count = np.ones(len(pairs), bool), np.bincount(owner, minlength=mdp.states)
    # A state that is left with no action takes with it every action that may lead to it.
    lost = np.flatnonzero((count == 0) & (np.diff(into.indptr) > 0)).tolist()
    starts, rows, owners, left, keeps = (x.data for x in (into.indptr, into.indices, owner, count, kept))
    for state in lost:  # memoryviews, since they are indexed several times faster than arrays
        for row in rows[starts[state] : starts[state + 1]]:
            if keeps[row]:
                keeps[row] = False
                left[owners[row]] -= 1
                if not left[owners[row]]:
                    lost.append(owners[row])
    found = np.zeros(mdp.available.shape, bool)
    found.flat[pairs[kept]] = True
    return found


def endless(mdp: MDP, allowed: ndarray) -> ndarray:
    """(S, A): the `allowed` actions that can be followed by others of them for ever, undiscounted."""
    pairs = np.flatnonzero(allowed.ravel() & (_leaks(mdp.discounted) == 0))
    kernel, owner = mdp.discounted[pairs].tocoo(), pairs // mdp.actions
    label = csgraph.connected_components(_graph(kernel, owner), connection="strong")[1]
    return _closed_under(mdp, np.delete(pairs, kernel.row[label[owner[kernel.row]] != label[kernel.col]]))


def sure_to_end(mdp: MDP) -> ndarray:
    """(S, A): the actions after which some policy still meets an ending or a discount for certain."""
    leaky = _leaks(mdp.discounted) > 0
    waits = mdp.available & mdp.stays_put & ~leaky.reshape(mdp.available.shape)
    kept = mdp.available & ~waits  # waiting is no way out, and would slow the search
    while True:
        pairs = np.flatnonzero(kept)
        owner, exits = pairs // mdp.actions, (kept & leaky.reshape(kept.shape)).any(1)
        hopeful = reachable(_graph(mdp.discounted[pairs].tocoo(), owner).T, exits)
        kept, before = _closed_under(mdp, pairs[hopeful[owner]]), kept
        if np.array_equal(kept, before):
            return kept | (waits & hopeful[:, None])


def with_stop(mdp: MDP, where: ndarray, prizes: ndarray | float = 0.0) -> MDP:
    """`mdp` with a further, last action that ends the episode for a prize, in the states marked `where`."""
    states = np.flatnonzero(where)
    counts = np.column_stack([np.diff(mdp.offsets).reshape(mdp.available.shape), where])
    places = mdp.offsets[(states + 1) * mdp.actions]
    return replace(
        mdp,
        action_names=[*mdp.action_names, "stop"],
        offsets=np.concatenate([[0], np.cumsum(counts)]),
        next_state=np.insert(mdp.next_state, places, states),
        probability=np.insert(mdp.probability, places, 1),
        reward=np.insert(mdp.reward, places, np.broadcast_to(prizes, mdp.states)[states]),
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
