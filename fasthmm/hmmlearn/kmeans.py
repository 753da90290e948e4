"""The clusters that scikit-learn's `KMeans(n_init=10)` finds, in a fraction of its time.

It would take longer than all of Baum-Welch, so our kernels make the same draws and the same
steps. Where only its own rounding could tell what it finds, it is asked after all.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from sklearn.utils import check_random_state

from ..checks import Array
from ..kernels import kmeans as kernel
from ..kernels.machine.cpu import LANES

_RUNS = 10
_TOLERANCE = 1e-4
_WORTH_THREADS = 50_000  # points times features times clusters


class _Run(NamedTuple):
    inertia: float
    centres: Array
    labels: Array
    clusters: list[Any]
    """The same for two runs that group the points alike."""


def kmeans(X: Array, k: int, random_state: Any) -> tuple[Array, Array]:
    """The centres (k, D), and each row's cluster."""
    if len(X) < k:
        raise ValueError(f"X has {len(X)} samples, too few to start {k} states from")
    rng = check_random_state(random_state)
    state = rng.get_state()
    if X.dtype != np.float32 and (found := _quickly(X, k, rng)):
        return found
    from sklearn.cluster import KMeans

    rng.set_state(state)
    fitted = KMeans(k, n_init=_RUNS, random_state=rng).fit(X)
    return fitted.cluster_centers_.astype(np.float64), fitted.labels_


def _quickly(X: Array, k: int, rng: np.random.RandomState) -> tuple[Array, Array] | None:
    n, d = X.shape
    rows = np.zeros((d + 1, n + -n % LANES))
    features = rows[:d, :n]
    features[:], rows[d, :n] = X.T, 1
    features -= (middle := features.mean(1, keepdims=True))
    rows[:d, n:] = rows[:d, :1]
    norms = np.einsum("jt,jt->t", features, features)
    points = rows.reshape(d + 1, -1, LANES).swapaxes(0, 1).ravel()
    run = partial(_run, points, n, d, k, _TOLERANCE * norms.mean() / d, 1e-13 * norms.max())

    uniforms = rng.random_sample((_RUNS, 1 + (k - 1) * (2 + int(np.log(k)))))
    shares = np.full(n, 1 / n).cumsum()
    firsts = (shares / shares[-1]).searchsorted(uniforms[:, 0], "right").tolist()
    if n * d * k < _WORTH_THREADS:
        best = _best(map(run, firsts, uniforms[:, 1:]))
    else:
        with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:  # type: ignore[attr-defined]
            best = _best(pool.map(run, firsts, uniforms[:, 1:]))
    return best and (best.centres.reshape(k, d) + middle.T, best.labels[:n].astype(np.intp))


def _run(
    points: Array, n: int, d: int, k: int, tolerance: float, margin: float, first: int, draws: Array
) -> _Run:
    centres, sums, per_point = (
        np.empty(k * d),
        np.zeros((k, d + 1, LANES)),
        np.empty(n + -n % LANES),
    )
    inertia = kernel.seed(points, d, first, draws, centres, per_point)
    if inertia == inertia:
        inertia = kernel.settle(points, d, tolerance, margin, centres, sums.ravel(), per_point)
    return _Run(inertia, centres, per_point, sorted(sums.sum(2).tolist()))


def _best(runs: Any) -> _Run | None:
    best = None
    for run in runs:
        if not np.isfinite(run.inertia):
            return None
        if best is None:
            best = run
        elif run.clusters != best.clusters:
            if abs(run.inertia - best.inertia) <= kernel.CLOSE * best.inertia:
                return None
            best = min(best, run, key=lambda run: run.inertia)
    return best
