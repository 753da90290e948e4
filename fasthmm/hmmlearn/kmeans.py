"""The clusters that scikit-learn's `KMeans(n_init=10)` finds, in a fraction of its time.

`KMeans` would take longer than all of Baum-Welch, so our kernels repeat its random draws and its
iterations. Where its result would depend on its rounding errors, `KMeans` itself is called.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
from sklearn.utils import check_random_state

from ..data.checks import Array
from ..fitting.clusters import Clusters, Points
from ..kernels.fitting.kmeans import CLOSE
from .inputs import RandomState

_RUNS, _MAX_STEPS = 10, 300
# A run has converged when the centres' squared shifts add up to less than this times the mean
# variance.
_TOLERANCE = 1e-4
_ROUNDING = 1e-13  # relative to the largest squared distance from the mean
_WORTH_THREADS = 50_000  # points times features times clusters


def kmeans(X: Array, k: int, random_state: RandomState) -> tuple[Array, Array]:
    """Return the centres (k, D), and the cluster of each row."""
    if len(X) < k:
        raise ValueError(
            f"X has {len(X)} samples, which is too few to initialise {k} states by k-means. Use "
            "fewer states or more data"
        )
    rng = check_random_state(random_state)
    state = rng.get_state()
    if X.dtype != np.float32 and (found := _quickly(X, k, rng)):
        return found.centres, found.labels.astype(np.intp)
    from sklearn.cluster import KMeans

    rng.set_state(state)
    fitted = KMeans(k, n_init=_RUNS, random_state=rng).fit(X)
    return fitted.cluster_centers_.astype(np.float64), fitted.labels_


def _quickly(X: Array, k: int, rng: np.random.RandomState) -> Clusters | None:
    """Return the best run of our kernels, or None if scikit-learn's rounding might differ."""
    (n, d), n_candidates = X.shape, 2 + int(np.log(k))
    uniforms = rng.random_sample((_RUNS, 1 + (k - 1) * n_candidates))
    shares = np.full(n, 1 / n).cumsum()
    firsts = (shares / shares[-1]).searchsorted(uniforms[:, 0], "right").tolist()
    others = uniforms[:, 1:].reshape(_RUNS, k - 1, n_candidates)
    features = np.array(X.T, np.float64, order="C")
    middle = features.mean(1)
    features -= middle[:, None]
    squares = np.einsum("jt,jt->t", features, features)
    limits = {"tolerance": _TOLERANCE * squares.mean() / d, "margin": _ROUNDING * squares.max()}
    run = partial(Points(features.T).kmeans, max_steps=_MAX_STEPS, **limits)
    if n * d * k < _WORTH_THREADS:
        best = _clear_best(map(run, firsts, others))
    else:
        with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:  # type: ignore[attr-defined]
            best = _clear_best(pool.map(run, firsts, others))
    return best and best._replace(centres=best.centres + middle)


def _groups(run: Clusters) -> list[list[float]]:
    """Return a key that is equal for runs with the same partition, whatever their labels."""
    return sorted(run.sums.sum(2).tolist())


def _clear_best(runs: Iterable[Clusters]) -> Clusters | None:
    """Return the first run with the least inertia, or None if rounding could change the choice."""
    best = None
    for run in runs:
        if not (run.is_clear and np.isfinite(run.inertia)):
            return None
        if best is None:
            best = run
        elif _groups(run) != _groups(best):
            if abs(run.inertia - best.inertia) <= CLOSE * best.inertia:
                return None
            best = min(best, run, key=lambda run: run.inertia)
    return best
