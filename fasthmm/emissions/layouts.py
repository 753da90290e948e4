"""Gaussians as the kernels take them, and moments from the kernels' sums.

Both classes take the N Gaussians of an emission as flat rows. Their tables and sums are described
in kernels/families: diagonal.py, correlated.py and gaps.py.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..kernels.families.variances import NO_DATA, centre, lay_out
from ..kernels.machine.cpu import WIDTH

_LOG_TWO_PI = math.log(2 * math.pi)

CANCELLATION = 1e4
"""How many times larger than a variance the terms may be, of which it is the difference."""


class Layout(NamedTuple):
    tables: list[Array]
    n_sums: int
    scratch_rows: int
    workspace_rows: int
    cost: float


class Sums(NamedTuple):
    visits: Array
    counts: Array
    means: Array
    scatter: Array
    guessed: Array | float
    is_precise: bool


@lru_cache(4)
def lower_triangle(d: int) -> Array:
    return np.tri(d, dtype=bool)


@lru_cache(4)
def _chunks(n: int, n_groups: int) -> tuple[Array, Array, Array]:
    """For each place in the chunks of `gaps`: whether it is real, its Gaussian, and its group."""
    places = np.arange(n + -n % WIDTH).reshape(-1, WIDTH)
    states = np.minimum(places, n - 1)
    return (places < n).astype(float), states, states // (n // n_groups)


def _split(flat: Array, *shapes: tuple[int, ...]) -> list[Array]:
    parts, stop = [], 0
    for shape in shapes:
        start, stop = stop, stop + math.prod(shape)
        parts.append(flat[start:stop].reshape(shape))
    return parts


def _is_precise(counts: Array, raw: Array, scatter: Array) -> bool:
    """A state with next to no data is not worth a second count."""
    is_lost = raw / CANCELLATION > scatter
    if not np.count_nonzero(is_lost):
        return True
    return not (is_lost & (counts > 1e-6 * min(counts.max(), 1))).any()


class Diagonal:
    """The kernels sum moments about `pivots`, which should be near the data's own means."""

    def __init__(self, means: Array, variances: Array, pivots: Array) -> None:
        self.means, self.variances, self.pivots = means, variances, pivots

    def about(self, pivots: Array) -> "Diagonal":
        return Diagonal(self.means, self.variances, pivots)

    def layout(self) -> Layout:
        n, d = self.means.shape
        table = np.zeros(n * (4 * d + 1))
        lay_out.compiled(self.means.ravel(), self.pivots.ravel(), self.variances.ravel(), d, table)
        return Layout([table], n * (3 * d + 2), 1, 0, 0.035 * n * (d + 1))

    def read(self, sums: Array) -> Sums:
        n, d = self.means.shape
        flat = np.empty(n * (3 * d + 1))
        worst = centre.compiled(sums.ravel(), self.pivots.ravel(), d, flat)
        found = flat[:-n].reshape(3, n, d)
        counts, means, scatter = found[0], found[1], found[2]
        second = sums[n * d : 2 * n * d]
        is_precise = worst < CANCELLATION or _is_precise(counts, second.reshape(n, d), scatter)
        return Sums(flat[-n:], counts, means, scatter, 0.0, is_precise)


class Correlated:
    """`whiteners` (G, D, D) each serve N / G consecutive Gaussians."""

    def __init__(self, means: Array, whiteners: Array, pivots: Array | None = None) -> None:
        n, d = means.shape
        self.n_matrices, self.means = len(whiteners), means
        self.centres, self.white = means, np.zeros((n, d))
        if len(whiteners) < n:
            members = means.reshape(len(whiteners), -1, d)
            centres = members[:, 0] + (members - members[:, :1]).mean(1)
            white = (members - centres[:, None]) @ whiteners.swapaxes(1, 2)
            if pivots is None and (white**2).max() < CANCELLATION:
                self.centres, self.white = centres, white
            else:  # so far apart that each needs a centre of its own
                whiteners = whiteners.repeat(n // len(whiteners), 0)
        self.whiteners, self.pivots = whiteners, self.centres if pivots is None else pivots

    def about(self, pivots: Array) -> "Correlated":
        step = len(self.whiteners) // self.n_matrices
        return Correlated(self.means, self.whiteners[::step], pivots)

    def _gap_tables(self) -> list[Array]:
        (n, d), g = self.means.shape, len(self.whiteners)
        is_real, states, groups = _chunks(n, g)
        precisions = self.whiteners.swapaxes(1, 2) @ self.whiteners
        pulls = (self.white.reshape(g, -1, d) @ self.whiteners).reshape(n, d)
        matrices = precisions.reshape(g, -1).take(groups if g > 1 else groups[:1], 0)
        tables = (
            self.centres.take(groups, 0),
            self.pivots.take(groups, 0),
            pulls.take(states, 0),
            matrices,
        )
        return [is_real, *(table.swapaxes(1, 2) for table in tables)]

    def _shapes(self) -> list[tuple[int, ...]]:
        (n, d), g = self.means.shape, len(self.whiteners)
        chunks = -(-n // WIDTH)
        gaps = [(chunks, d, WIDTH), (chunks if g > 1 else 1, 2 * d * d, WIDTH)]
        return [(n, 1), (n, d), (g, d, d), *gaps]

    def layout(self) -> Layout:
        (n, d), g = self.means.shape, len(self.whiteners)
        peaks = np.log(self.whiteners.diagonal(0, 1, 2)).sum(1) - 0.5 * d * _LOG_TWO_PI
        own = self.centres, self.pivots, self.whiteners, self.white, peaks.repeat(n // g)
        return Layout(
            [np.array([float(g)]), *own, *self._gap_tables()],
            sum(map(math.prod, self._shapes())),
            d + 2,
            3 * d + 3 + (d + 1) ** 2 // 4,
            0.008 * g * (d + 2) * (d + 6) + 0.02 * n * d,
        )

    @np.errstate(over="ignore", invalid="ignore")  # the M-step says what overflowed
    def read(self, sums: Array) -> Sums:
        (n, d), g = self.means.shape, len(self.whiteners)
        visits, first, second, *gaps = _split(sums, *self._shapes())
        second, guessed = np.where(lower_triangle(d), second, second.swapaxes(1, 2)), 0.0
        if np.count_nonzero(gaps[1][:, d :: 2 * d + 1]):  # some conditional variance
            more, pairs = (part.swapaxes(1, 2).reshape(-1, part.shape[1]) for part in gaps)
            pairs = pairs[: n if g > 1 else WIDTH].reshape(g, -1, d, 2 * d).sum(1)
            halves, doubts = (
                pairs[..., :d],
                np.where(lower_triangle(d), pairs[..., d:].swapaxes(1, 2), pairs[..., d:]),
            )
            first, second = first + more[:n], second + halves + halves.swapaxes(1, 2) + doubts
            guessed = doubts.reshape(self.n_matrices, -1, d, d).sum(1)
        offsets = (first / np.maximum(visits, NO_DATA)).reshape(g, -1, d)
        scatter = second - first.reshape(g, -1, d).swapaxes(1, 2) @ offsets
        scatter, second, counts = (
            part.reshape(self.n_matrices, -1, *part.shape[1:]).sum(1)
            for part in (scatter, second.diagonal(0, 1, 2), visits)
        )
        is_precise = _is_precise(counts, second, scatter.diagonal(0, 1, 2))
        means = (self.pivots[:, None] + offsets).reshape(n, d)
        return Sums(visits[:, 0], visits.repeat(d, 1), means, scatter, guessed, is_precise)
