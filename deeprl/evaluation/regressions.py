"""Quick, seeded regressions and their features, for asking what predicts what in a log."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy import ndarray
from scipy.optimize import nnls
from scipy.signal import lfilter
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

MOST_LABELS, BINS, DIRECTIONS = 24, 8, 8
WIDTH, UPDATES, BATCH = 48, 700, 128
Residuals = Callable[[ndarray], ndarray]


def standardized(x: ndarray) -> ndarray:
    centred = x - x.mean(0, dtype=float)
    return (centred / (centred.std(0) + 1e-30)).clip(-10, 10)


def few(x: ndarray) -> ndarray:
    """At most `DIRECTIONS` columns, which keep distinct rows apart."""
    if x.shape[1] <= DIRECTIONS:
        return x
    return x @ np.random.default_rng(0).normal(0, x.shape[1] ** -0.5, (x.shape[1], DIRECTIONS))


def _network(x: ndarray, y: ndarray, rows: ndarray, rng: np.random.Generator) -> Iterator[ndarray]:
    """Predictions of all of `y` by two ReLU layers, as Adam's fit to the `rows` goes on."""
    x, y = np.column_stack([x, np.ones(len(x))]).astype(np.float32), y.astype(np.float32)
    sizes = (x.shape[1], WIDTH, WIDTH, y.shape[1])
    weights = [rng.normal(0, m**-0.5, (m, n)).astype(np.float32) for m, n in zip(sizes, sizes[1:])]
    moments = [np.zeros((2, *w.shape), np.float32) for w in weights]

    def layers(inputs: ndarray) -> list[ndarray]:
        first = np.maximum(inputs @ weights[0], 0)
        return [inputs, first, np.maximum(first @ weights[1], 0)]

    updates = min(UPDATES, len(rows) // 5)
    for update, batch in enumerate(rng.choice(rows, (updates, BATCH))):
        inputs = layers(x[batch])
        error = inputs[-1] @ weights[-1] - y[batch]
        for below, w, (mean, square) in zip(inputs[::-1], weights[::-1], moments[::-1]):
            gradient, error = below.T @ error, error @ w.T * (below > 0)
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            w -= 0.02 * (1 - update / updates) * mean / (np.sqrt(square) + 1e-6)
        if update in (updates // 8, updates - 1):
            yield layers(x)[-1] @ weights[-1]


def flexible_fit(
    x: ndarray, y: ndarray, fitted: ndarray, checked: ndarray, rng: np.random.Generator
) -> ndarray:
    """The blend of a line and a network that suits the `checked` rows, since a network may learn by heart."""
    line = np.column_stack([x[:, :64], np.ones(len(x))])
    line = line @ np.linalg.lstsq(line[fitted], y[fitted], rcond=1e-4)[0]
    models = np.stack([line, *_network(x, y, np.flatnonzero(fitted), rng)], -1).swapaxes(0, 1)
    return np.column_stack([m @ nnls(m[checked], target[checked])[0] for m, target in zip(models, y.T)])


def nearby_means(x: ndarray, y: ndarray, known: ndarray, wanted: ndarray) -> ndarray:
    """Means of `y` over the `known` rows nearest to each `wanted` one: the detail that a network misses."""
    points, point = np.unique(x[known], axis=0, return_inverse=True)
    means = np.column_stack(
        [np.bincount(point.ravel(), column) / np.bincount(point.ravel()) for column in y[known].T]
    )
    near = KDTree(points).query(x[wanted], range(1, min(len(points), 8) + 1), eps=2)[1]
    return np.hstack([means[near[:, 0]], means[near].mean(1)])


def alike_means(x: ndarray, y: ndarray) -> ndarray:
    """For each row, means of `y` over the 1, 4 and 16 other rows whose `x` is nearest to its own."""
    distance = cdist(x, x)
    np.fill_diagonal(distance, np.inf)
    nearest = y[distance.argsort(1)[:, :16]]
    return np.hstack([nearest[:, :count].mean(1) for count in (1, 4, 16)])


def tamed(x: ndarray, like: ndarray) -> ndarray:
    """Clipped, so that a few rows that a model gets badly wrong decide nothing."""
    limit = np.quantile(abs(like), 0.9, axis=0)
    return x.clip(-limit, limit)


def regression(half: ndarray, *features: ndarray) -> Residuals:
    """Gives what is left of its argument, in each half of the rows, by a linear fit to the other half."""
    x = np.column_stack([*features, np.ones(len(half))])
    one, other = x[half], x[~half]
    grams = [seen.T @ seen + 1e-6 * len(seen) * np.eye(x.shape[1]) for seen in (one, other)]

    def residuals(y: ndarray) -> ndarray:
        left = y.copy()
        left[~half] -= other @ np.linalg.solve(grams[0], one.T @ y[half])
        left[half] -= one @ np.linalg.solve(grams[1], other.T @ y[~half])
        return left

    return residuals


def products(x: ndarray, y: ndarray) -> ndarray:
    return (x[:, :, None] * y[:, None]).reshape(len(x), -1)


def variance_removed(before: ndarray, after: ndarray, errors: float = 3) -> ndarray:
    """The fall in each column's mean square, or 0 where chance could explain it."""
    fall = before**2 - after**2
    return fall.mean(0) * (fall.mean(0) > errors * fall.std(0) / len(fall) ** 0.5)


def earlier(x: ndarray) -> ndarray:
    """For each row: the two before it, and a fast and a slow average of all those before it."""
    filters = (([0, 1], [1]), ([0, 0, 1], [1]), ([0, 0.2], [1, -0.8]), ([0, 0.03], [1, -0.97]))
    return np.hstack([lfilter(*coefficients, x, axis=0) for coefficients in filters])


def curved(x: ndarray) -> ndarray:
    """Features for smooth functions of `x`: itself, its sizes and squares, and products of a few columns."""
    some = few(x)
    i, j = np.triu_indices(some.shape[1], 1)
    return np.hstack([x[:, :32], abs(x[:, :32]), x[:, :32] ** 2, some[:, i] * some[:, j]])


def encoded(column: ndarray) -> ndarray:
    """A column's value, and then which of its labels, or of a few ranges, each row has."""
    column = np.where(np.isnan(column), np.nanmedian(column), column)
    edges = np.unique(column)
    edges = edges if len(edges) <= MOST_LABELS else np.quantile(column, np.arange(BINS) / BINS)
    return np.column_stack(
        [standardized(column), np.eye(len(edges))[edges.searchsorted(column, "right") - 1]]
    )
