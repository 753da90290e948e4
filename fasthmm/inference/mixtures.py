"""The predictive distributions of many steps, each a mixture of the states' marginals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ..data.checks import Array
from ..emissions import Emission
from ..emissions.marginals import Marginals
from ..engine import threads
from ..parameters.declaration import is_wholly_built_in
from .quantiles import Bracket, bracket_about, least_roots

_NEAR_ONE = 0.999  # Above this a cdf has too few digits, so the survival function is used.
_BLOCK_CELLS = 1 << 16  # The steps times states times columns that are evaluated at a time.
_TIME_A_CELL = 20.0  # nanoseconds, for one cdf
_GRID_STRIDE, _LEAST_GRID = 32, 64  # See `_bracket_from_grid`.


def _probit(levels: Array) -> Array:
    from scipy.special import ndtri

    return np.asarray(ndtri(levels))


def _average(shares: Array, by_state: Array) -> Array:
    """Average (T, K, D) with weights (T, K). A state of weight 0 adds nothing, not even NaN."""
    averages = np.einsum("tk,tkd->td", shares, by_state)
    if len(rows := np.flatnonzero(np.isnan(averages).any(1))):
        terms = np.where(shares[rows, :, None] > 0, by_state[rows], 0.0)
        averages[rows] = np.einsum("tk,tkd->td", shares[rows], terms)
    return np.asarray(averages)


def _are_constant(marginals: Marginals) -> bool:
    """Whether there is no axis of steps. A user's subclass may omit that axis from `low` alone."""
    return np.ndim(marginals.low) < 3 and np.ndim(marginals.cdf(0.0)) < 3


class Mixtures:
    """The mixtures under the state probabilities `shares` (T, K), for the emission's `inputs`.

    Every argument and result is (T, D). Constant `marginals` may be passed if they are known.
    """

    def __init__(
        self, emission: Emission, inputs: Array, shares: Array, marginals: Marginals | None = None
    ) -> None:
        self._emission, self._inputs, self._shares = emission, inputs, shares
        self._shape = (*shares.shape, emission.n_features)
        self._marginals = marginals or emission.marginals(inputs)._for_mixing(shares[:, :, None])
        # Without lags, regressors or angles, only the weights vary from step to step.
        self._is_constant = marginals is not None or _are_constant(self._marginals)

    def _take(self, rows: Array) -> Mixtures:
        """The mixtures of these rows, which are in increasing order."""
        if len(rows) == len(self._shares):
            return self
        own = self._inputs.take(rows, 0), self._shares.take(rows, 0)
        return Mixtures(self._emission, *own, self._marginals if self._is_constant else None)

    def in_blocks(self, method: Callable[..., Array], *tables: Array) -> Array:
        """Call a method on blocks of rows, which bounds the memory and lets threads share them."""
        n, k, width = self._shape
        size = max(_BLOCK_CELLS // (k * width), _GRID_STRIDE * _LEAST_GRID)
        if n <= size:
            return method(self, *tables)

        def of_block(first: int) -> Array:
            block = self._take(np.arange(first, min(first + size, n)))
            return method(block, *(table[first : first + size] for table in tables))

        calls = [partial(of_block, first) for first in range(0, n, size)]
        # A user's family may not be safe to call from several threads.
        time = _TIME_A_CELL * n * k * width if is_wholly_built_in(self._emission) else 0.0
        return np.concatenate(threads.results_of(calls, time))

    def _by_state(self, array: Array) -> Array:
        return np.broadcast_to(array, self._shape)

    @np.errstate(invalid="ignore")  # A heavy tail may have no mean.
    def _mixed(self, by_state: Array) -> Array:
        return _average(self._shares, self._by_state(by_state))

    def mean(self) -> Array:
        return self._mixed(self._marginals.mean)

    @np.errstate(invalid="ignore")
    def variance(self) -> Array:
        offsets = self._marginals.mean - self.mean()[:, None]
        return self._mixed(self._marginals.variance + offsets**2)

    def cdf(self, values: Array) -> Array:
        return np.minimum(self._mixed(self._marginals.cdf(values[:, None])), 1.0)

    def _survival(self, values: Array) -> Array:
        return np.minimum(self._mixed(self._marginals.survival(values[:, None])), 1.0)

    def residuals(self, values: Array, uniforms: Array) -> Array:
        """Normal pseudo-residuals. `uniforms` places each within the point mass at its value."""
        marginals = self._marginals
        masses = self._mixed(marginals._mass(values[:, None]))
        lower = self._mixed(marginals.cdf_below(values[:, None])) + uniforms * masses
        tiny = np.finfo(float).tiny
        found = _probit(np.clip(lower, tiny, 1.0))
        if len(rows := np.flatnonzero((lower > _NEAR_ONE).any(1))):
            upper = self._take(rows)._survival(values[rows]) + ((1 - uniforms) * masses)[rows]
            from_above = -_probit(np.maximum(upper, tiny))
            found[rows] = np.where(lower[rows] > _NEAR_ONE, from_above, found[rows])
        return np.where(np.isnan(values), np.nan, found)

    @np.errstate(invalid="ignore")
    def quantiles(self, levels: Array) -> Array:
        """The least values whose cdf is at least `levels`."""
        marginals, goals, is_upper = self._marginals, _probit(levels), levels > _NEAR_ONE
        is_whole = self._by_state(marginals.is_discrete)[:, 0]
        low, high = self._bound(marginals.low, np.min), self._bound(marginals.high, np.max)
        is_unknown = np.isnan(self._mixed(marginals.cdf(0.0)))

        def excess(values: Array, rows: Array) -> Array:
            """cdf - level on the probit scale, where the cdf is nearly linear."""
            own = self._take(rows)
            found = _probit(own.cdf(values))
            if is_upper.any():
                found = np.where(is_upper[rows], -_probit(own._survival(values)), found)
            found[values < low.take(rows, 0)] = -np.inf
            found[values >= high.take(rows, 0)] = np.inf
            return np.where(is_unknown.take(rows, 0), np.nan, found - goals.take(rows, 0))

        has_grid = self._is_constant and len(levels) >= _GRID_STRIDE * _LEAST_GRID
        if has_grid and not (is_upper.any() or is_unknown.any()):
            return least_roots(excess, self._bracket_from_grid(levels, goals), is_whole)
        means, variances = self.mean(), self.variance()
        centres = np.where(np.isfinite(means), means, 0.0)
        has_spread = (variances > 0) & (variances < np.inf)
        reaches = np.sqrt(np.where(has_spread, variances, 1.0)) * (1 + abs(goals))
        reaches = np.maximum(reaches, 4 * np.spacing(abs(centres)))
        return least_roots(excess, bracket_about(excess, centres, reaches, is_whole), is_whole)

    def _bound(self, by_state: Array, extreme: Callable[..., Array]) -> Array:
        """The least or the greatest over the states."""
        n, k, width = self._shape
        own = np.broadcast_to(by_state, np.broadcast_shapes(np.shape(by_state), (k, width)))
        return np.broadcast_to(extreme(own, -2), (n, width)).copy()

    def _bracket_from_grid(self, levels: Array, goals: Array) -> Bracket:
        """Narrow intervals for the quantiles, from those of a sample of the rows.

        Constant marginals are evaluated once on the sample's sorted quantiles. Each row then finds
        its place in that grid by bisection, which needs only weighted sums.
        """
        rows, columns = np.arange(0, len(levels), _GRID_STRIDE), np.arange(levels.shape[1])
        grid = np.sort(self._take(rows).quantiles(levels[rows]), 0)
        # The outer points give every interval some width. They are whole if the others are.
        margins = np.maximum(grid[-1] - grid[0], np.ceil(np.spacing(abs(grid).max(0))))
        grid = np.vstack([grid[0] - margins, grid, grid[-1] + margins])
        by_state = self._marginals.cdf(grid[:, None])
        table = np.broadcast_to(by_state, (len(grid), *self._shape[1:])).swapaxes(1, 2)
        table = table.reshape(-1, self._shape[1])

        def cdf_at(places: Array) -> Array:
            own = table.take(places * len(columns) + columns, 0)
            return np.asarray(np.einsum("tk,tdk->td", self._shares, own))

        # `places` becomes the last point, short of the end, at which the cdf is under the level.
        places = np.zeros(levels.shape, np.intp)
        for bit in reversed(range(len(grid).bit_length())):
            trial = np.minimum(places + (1 << bit), len(grid) - 2)
            places = np.where(cdf_at(trial) < levels, trial, places)
        ends = places, places + 1
        excesses = (_probit(np.minimum(cdf_at(end), 1.0)) - goals for end in ends)
        return Bracket(*(grid[end, columns] for end in ends), *excesses)
