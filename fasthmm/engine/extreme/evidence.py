"""Log-likelihoods that keep the differences between states, however large they are."""

import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal, localcontext

import numpy as np

from ...data.checks import Array
from ...data.packed import one_sequence
from ...kernels.recursions.guard import COARSE, ORDINARY
from ..densities import Density, Mixture, pooled
from ..solver import Solver
from . import wide

decimals: Callable[[Array], Array] = np.frompyfunc(Decimal, 1, 1)
"""Converts an array of floats to Decimals, exactly."""

_SPARE_DIGITS = 45  # for the fraction, for terms that cancel, and for an ill-conditioned matrix
_ROWS_AT_A_TIME = 1 << 12
_SLACK = 1e-9
"""Far more than the relative error of any log-density that the kernels compute."""

HOPELESS = 50.0
"""A state whose log-probability is this many nats below the best changes no result."""


def log_densities(solver: Solver, densities: Sequence[Density], k: int, x: Array) -> Array:
    """Return the log-densities (T, K) as the kernels compute them.

    The table is in Fortran order, in which NumPy reduces short rows far faster.
    """
    return np.asfortranarray(solver.with_densities(densities, k).log_densities(one_sequence(x)))


def columns_of(densities: Sequence[Density], x: Array) -> list[Array]:
    return np.split(x, np.cumsum([density.width for density in densities[:-1]]), axis=1)


def within(reach: float, table: Array) -> Array:
    """Return which entries may be within `reach` of their row's maximum, despite rounding."""
    maxima = table.max(-1, keepdims=True)
    return table > maxima - _SLACK * abs(maxima) - reach


def unsettled_rows(table: Array, candidates: Array) -> Array:
    """Return the steps at which rounding may decide among the states that are `candidates`.

    A step with one candidate makes the past and the future independent, so rounding errors
    accumulate only between two such steps.
    """
    has_several = np.count_nonzero(candidates, axis=1) > 1
    sizes = np.where(candidates, abs(table), 0.0).max(1)
    (rows,) = (has_several & (sizes > ORDINARY)).nonzero()
    runs = np.flatnonzero(~has_several).searchsorted(rows)
    return rows[np.bincount(runs, sizes[rows])[runs] > COARSE]


class Evidence:
    """The log-likelihoods of x: a float `table` (T, K), and exact values for refined steps."""

    def __init__(self, solver: Solver, densities: Sequence[Density], k: int, x: Array) -> None:
        self._solver, self._densities, self._k, self._x = solver, densities, k, x
        self.table = log_densities(solver, densities, k, x)
        self._refined: list[tuple[Array, list[Array]]] = []

    @property
    def is_exact(self) -> bool:
        """Whether the floats are all that is known, so that `refine` could add nothing."""
        first, *others = self._densities
        return not (others or first.exact or first.mixture)

    def refine(self, rows: Array) -> None:
        """Compute the differences between states at these steps, in Decimals."""
        for first in range(0, len(rows), _ROWS_AT_A_TIME):
            some = rows[first : first + _ROWS_AT_A_TIME]
            table, x = self.table[some], self._x[some]
            with localcontext(precision_for(wide.size_of(table))):
                exact = exact_log_densities(self._solver, self._densities, self._k, x)
                exact[table == -np.inf] = Decimal("-inf")  # ruled out, perhaps by a label
                self._refined.append((some, _as_floats(exact - exact.max(1, keepdims=True))))

    def relative(self) -> Array:
        """Return each log-likelihood minus its step's largest, rounded to the nearest float."""
        gaps = self.table - self.table.max(1, keepdims=True)
        for rows, terms in self._refined:
            gaps[rows] = terms[0]
        return gaps

    def terms(self) -> list[Array]:
        """Return tables whose exact sum is the log-likelihoods.

        A refined step is its largest float plus its exact gaps, so any rounding error is the same
        for all states.
        """
        n_terms = max((len(terms) for _, terms in self._refined), default=0)
        tables = [self.table.copy(), *np.zeros((n_terms, *self.table.shape))]
        for rows, terms in self._refined:
            tables[0][rows] = self.table[rows].max(1, keepdims=True)
            for table, term in zip(tables[1:], terms):
                table[rows] = term
        return tables


def precision_for(size: float) -> Context:
    """Return a decimal context with enough digits for logarithms of this size."""
    return Context(prec=_SPARE_DIGITS + int(math.log10(size + 1)))


def _as_floats(exact: Array) -> list[Array]:
    """Return float arrays of decreasing size that add up to these Decimals, to about 1e-14."""
    terms = [exact.astype(np.float64)]
    while (is_large := (abs(terms[-1]) > 100) & (terms[-1] > -np.inf)).any():
        exact[is_large] -= decimals(terms[-1][is_large])
        terms.append(np.zeros(exact.shape))
        terms[-1][is_large] = exact[is_large]
    return terms


def exact_log_densities(solver: Solver, densities: Sequence[Density], k: int, x: Array) -> Array:
    """Return the log-densities (T, K) as Decimals, up to a constant for each step."""
    total = decimals(np.zeros((len(x), k)))
    for density, columns in zip(densities, columns_of(densities, x)):
        if density.mixture:
            total += _exact_mixture(density.mixture, columns)
        elif density.exact:
            total += density.exact(columns)
        else:
            total += decimals(log_densities(solver, [density], k, columns))
    return total


def _exact_mixture(mixture: Mixture, x: Array) -> Array:
    terms = _exact_components(mixture, x)
    maxima = terms.max(2)
    shares = np.exp((terms - maxima[..., None]).astype(np.float64))
    return (maxima + decimals(np.log(shares.sum(2))))[:, mixture.of_states]


def _exact_components(mixture: Mixture, x: Array) -> Array:
    log_weights, exact = mixture.log_weights, mixture.components.exact
    assert exact
    return exact(x).reshape(-1, *log_weights.shape) + decimals(log_weights)


def emission_sums(
    solver: Solver, densities: Sequence[Density], x: Array, posteriors: Array
) -> Array:
    """Return the densities' sums under the posteriors, with exact mixture responsibilities.

    A mixture's kernel would compute the responsibilities in float64, so they are computed here and
    the components are counted directly.
    """
    sums = []
    for density, columns in zip(densities, columns_of(densities, x)):
        weights = posteriors
        if mixture := density.mixture:
            visits = pooled(posteriors, mixture.of_states, len(mixture.log_weights))
            shares = _responsibilities(solver, mixture, columns)
            density, weights = mixture.components, (visits[..., None] * shares).reshape(len(x), -1)
        counter = solver.with_densities([density], weights.shape[1])
        sums.append(counter.sums_in_floats(one_sequence(columns), weights))
    return np.concatenate(sums)


def _responsibilities(solver: Solver, mixture: Mixture, x: Array) -> Array:
    """P(component | mixture, observation), (T, M, C); zeros where the mixture is impossible."""
    m, c = mixture.log_weights.shape
    table = log_densities(solver, [mixture.components], m * c, x)
    table = table.reshape(-1, m, c) + mixture.log_weights
    sizes = -table.max(2)
    has_several = np.count_nonzero(within(HOPELESS, table), axis=2) > 1
    (rows,) = (has_several & (sizes > COARSE)).any(1).nonzero()
    for first in range(0, len(rows), _ROWS_AT_A_TIME):
        some = rows[first : first + _ROWS_AT_A_TIME]
        with localcontext(precision_for(wide.size_of(table[some]))):
            exact = _exact_components(mixture, x[some])
            table[some] = exact - exact.max(2, keepdims=True)
    maxima = table.max(2, keepdims=True)
    shares = np.exp(table - np.where(maxima > -np.inf, maxima, 0.0))
    return shares / np.maximum(shares.sum(2, keepdims=True), 1.0)
