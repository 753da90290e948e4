"""First guesses of the state at each step. None depends on the units of the data."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from ..checks import Array
from ..sequences import Sequences

_CLUSTERED = 2000  # steps that place the centres
_EMBEDDING = 12  # dimensions that stand for a symbol


def _standardised(values: Array) -> Array:
    """Columns of mean 0 and variance 1, with outliers pulled in and missing values at 0."""
    columns = np.zeros(values.shape[::-1])
    for column, raw in zip(columns, values.T):
        is_known = ~np.isnan(raw)
        known = np.sort(raw[is_known])
        if len(known) and known[0] < known[-1]:
            tail = min(1 + len(known) // 500, (len(known) - 1) // 2)
            low, high = known[[tail, -1 - tail] if known[tail] < known[-1 - tail] else [0, -1]]
            kept = (raw[is_known].clip(low, high) - low) / (high - low)
            column[is_known] = (kept - kept.mean()) / kept.std()
    return columns.T


def _distances(points: Array, centres: Array) -> Array:
    """Squared, (centres, points), less each point's own square."""
    return (centres**2).sum(1)[:, None] - 2 * centres @ points.T


def _centres(points: Array, k: int, is_careful: bool, rng: np.random.Generator) -> Array:
    """k-means++. With care, the best of several draws for each centre, and Lloyd's steps."""
    squares, centres = (points**2).sum(1), np.empty((k, points.shape[1]))
    nearest = np.full(len(points), 4 * squares.max())
    for centre in centres:
        shares = np.cumsum(np.maximum(nearest, 1e-9))
        drawn = points[np.searchsorted(shares, rng.random(4 if is_careful else 1) * shares[-1])]
        options = np.minimum(nearest, _distances(points, drawn) + squares)
        best = options.sum(1).argmin()
        centre[:], nearest = drawn[best], options[best]
    for _ in range(5 * is_careful):
        members = _distances(points, centres).argmin(0) == np.arange(k)[:, None]
        sizes = members.sum(1, keepdims=True)
        np.divide(members @ points, sizes, out=centres, where=sizes > 0)
    return centres


def _clusters(points: Array, k: int, is_careful: bool, rng: np.random.Generator) -> Array:
    some = (
        points[rng.integers(len(points), size=_CLUSTERED)] if points[_CLUSTERED:].size else points
    )
    # Ties, common in rounded data, would be settled by rounding errors, and so by the units.
    stretch = 1 + 0.01 * rng.standard_normal(points.shape[1])
    centres = _centres(some * stretch + 0.01 * rng.standard_normal(some.shape), k, is_careful, rng)
    return _distances(points, centres / stretch).argmin(0)


def _smoothed(sums: Array, sequences: Sequences, rng: np.random.Generator) -> Array:
    """Moving averages from running `sums`: they show states that last."""
    steps, longest = np.arange(len(sums) - 1), np.clip(len(sums) / 20, 1, 50)
    reach = round(longest ** rng.random())
    begins = np.repeat(sequences.begins, sequences.lengths)
    ends = begins + np.repeat(sequences.lengths, sequences.lengths)
    first, last = np.maximum(steps - reach, begins), np.minimum(steps + reach + 1, ends)
    return (sums.take(last, 0) - sums.take(first, 0)) / (last - first)[:, None]


def _running_sums(points: Array) -> Array:
    return np.cumsum(np.vstack([np.zeros(points.shape[1]), points]), axis=0)


def of_vectors(sequences: Sequences, k: int, rng: np.random.Generator) -> Iterator[Array]:
    """Clusters of the values, of their local level, and of their local level and spread."""
    points = _standardised(sequences.values)
    levels = _running_sums(points)
    spreads = _running_sums(np.hstack([points, _standardised(abs(points))]))
    for turn in count():
        yield _clusters(points, k, True, rng)
        yield _clusters(_smoothed(spreads, sequences, rng), k, True, rng)
        yield _clusters(points, k, False, rng)
        yield _clusters(_smoothed(levels, sequences, rng), k, turn % 2 == 0, rng)


def of_symbols(sequences: Sequences, k: int, rng: np.random.Generator) -> Iterator[Array]:
    """Symbols that keep the same company, stretches with the same symbols, and blind groups."""
    alphabet, symbols, counts = np.unique(
        sequences.values[:, 0], return_inverse=True, return_counts=True
    )
    for turn in count():
        codes = rng.standard_normal((len(alphabet), _EMBEDDING))
        points = codes.take(symbols, 0)
        neighbours = [*np.roll(points, 1, 0).T[::2], *np.roll(points, -1, 0).T[1::2]]
        company = np.stack(
            [np.bincount(symbols, n - n.mean()) / (counts + 5) for n in neighbours], 1
        )
        yield _clusters((company / (company.std() or 1)).take(symbols, 0), k, turn % 2 == 0, rng)
        yield _clusters(_smoothed(_running_sums(points), sequences, rng), k, True, rng)
        yield rng.permutation(np.arange(len(alphabet)) % k)[symbols]


def in_order(sequences: Sequences, k: int, rng: np.random.Generator) -> Iterator[Array]:
    """Each sequence cut into k stretches: equal ones first, then of random shares."""
    steps = np.arange(len(sequences.values)) - np.repeat(sequences.begins, sequences.lengths)
    elapsed, shares = steps / np.repeat(sequences.lengths, sequences.lengths), np.full(k, 1 / k)
    while True:
        yield np.searchsorted(np.cumsum(shares)[:-1], elapsed, side="right")
        shares = rng.dirichlet(np.full(k, 3.0))
