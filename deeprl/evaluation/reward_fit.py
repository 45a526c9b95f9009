"""q for episodes of one step, where it is the mean reward: ridge regression on random features.

The penalty is cross-validated, so where rewards are rare or noisy the fit falls back to their mean.
"""

import numpy as np
from numpy import ndarray

from deeprl.evaluation.estimators import Fit

UNITS, MOST_ROWS, MOST_INPUTS, CHUNK = 256, 50_000, 256, 20_000
PENALTIES = np.logspace(-6, 3, 19)


def reward_fit(
    obs: ndarray,
    action: ndarray,
    reward: ndarray,
    options: ndarray,
    discrete: bool,
    seen: ndarray,
    wanted: ndarray,
) -> Fit:
    """Fit on the `seen` rows and predict the `wanted` ones. `obs` is scaled; see `Choices` for `options`."""
    rng, size = np.random.default_rng(0), options.shape[-1]
    centre, spread = (0, 1) if discrete else (action.mean(0), action.std(0) + 1e-6)
    from_obs = rng.normal(0, obs.shape[1] ** -0.5, (obs.shape[1], UNITS)).astype(np.float32)
    from_action = rng.normal(0, 1 if discrete else size**-0.5, (size, UNITS)).astype(np.float32)
    bias = rng.normal(size=UNITS).astype(np.float32)

    def features(rows: ndarray, a: ndarray) -> ndarray:
        a = (a == np.arange(size) if discrete else (a - centre) / spread).astype(np.float32)
        return np.hstack(
            [a, obs[rows, :MOST_INPUTS], np.maximum(obs[rows] @ from_obs + a @ from_action + bias, 0)]
        )

    rows = rng.permutation(np.flatnonzero(seen))[:MOST_ROWS]
    x, level = features(rows, action[rows]).astype(float), reward[rows].mean(dtype=float)
    x, y = x - (mean := x.mean(0)), reward[rows] - level
    values, vectors = np.linalg.eigh(x.T @ x)
    shrunk, along = 1 / (values.clip(0) + PENALTIES[:, None] * len(x)), vectors.T @ (x.T @ y)
    # Generalised cross-validation: the squared error left, over the square of the degrees of freedom left.
    left = y @ y - (along**2 * shrunk * (2 - values * shrunk)).sum(1)
    best = np.argmin(left / np.maximum(len(x) - 1 - (values * shrunk).sum(1), 1e-9) ** 2)
    weights = vectors @ (shrunk[best] * along)

    def q(rows: ndarray, a: ndarray) -> ndarray:
        parts = (
            features(rows[k : k + CHUNK], a[k : k + CHUNK]) @ weights for k in range(0, len(rows), CHUNK)
        )
        return np.concatenate([np.zeros(0), *parts]) + level - mean @ weights

    rows = np.flatnonzero(wanted)
    if discrete:
        v = np.zeros(len(rows))
        for a, share in enumerate(options[rows, 0].T):
            some = np.flatnonzero(share)
            v[some] += share[some] * q(rows[some], np.full((len(some), 1), a))
    else:
        v = np.mean([q(rows, a) for a in options[rows].swapaxes(0, 1)], 0)
    return Fit(v[None], q(rows, action[rows])[None], np.zeros((1, len(rows))), np.ones((1, len(rows))))
