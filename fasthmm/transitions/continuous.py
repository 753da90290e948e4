"""A continuous-time Markov chain that is observed at irregular times."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, count, numbers, read_only, require
from ..data.factors import covariate_rows, indicator_names
from ..data.limits import require_room
from ..data.packed import PackedSequences
from ..data.schema import Headers
from ..data.sources import Batch
from ..engine import Counts, Markov
from ..engine.varying import StepTransitions, VaryingMarkov, made_matrices
from ..kernels.families.quadratic import LEAST_CURVATURE
from ..kernels.machine.cpu import LANES
from ..kernels.transitions import continuous as kernels
from ..parameters import Parameter
from ..parameters.checks import parameter, require_redundant
from ..parameters.counts import count_ratios
from ..parameters.preconditioner import Preconditioner
from ..parameters.quadratic import Quadratic
from ..parameters.ranges import Positive
from ..parameters.scalable import Scalable
from . import plateaus
from .base import Transitions
from .exact_times import checked_exact, with_observation_flags
from .separation import rate_warnings
from .stationary import stationary, stationary_gradient

_LARGEST_LOG_RATE = 600.0
_FAR = 20.0  # A covariate is badly centred if its mean is this many standard deviations from 0.
_MOST_PRECONDITIONED = 400  # The preconditioner is dense, so it has at most this many rows.
# The Taylor series has this many terms, plus one for each jump on the longest shortest path.
_TERMS = 11


class _Rate(Positive):
    """A positive rate or a structural zero. A fit uses its logarithm, so units do not matter."""

    is_scale = False

    def checked(self, name: str, value: object, axes: str) -> Array:
        array = parameter(name, value, axes)
        require(name, array, array >= 0, "0 or more")
        return array

    def is_absorbed(self, values: Array) -> Array:
        return values == 0


_RATES = {"rates": Parameter("K, K", "positive")}
_RATES["rates"].range = _Rate()
_WITH_COEFFICIENTS = _RATES | {"coefficients": Parameter("K, K, Z")}


@dataclass(frozen=True, eq=False)
class Jumps(Scalable):
    """The statistics: a Poisson regression for each jump, with the time at risk as its exposure."""

    counts: Array
    """(K, K): the expected number of each jump."""
    quadratic: Quadratic
    """The objective, with a block for each of the K * K jumps: its log rate and coefficients."""

    def __add__(self, other: Jumps) -> Jumps:
        return Jumps(self.counts + other.counts, self.quadratic + other.quadratic)

    def __rmul__(self, factor: float) -> Jumps:
        return Jumps(factor * self.counts, factor * self.quadratic)


@lru_cache(64)
def _links(allowed: bytes, k: int) -> tuple[Array, Array, int]:
    """Return the layout of the kernels' links, which are the diagonal and the allowed jumps.

    The results are the flat index of each link in a K x K matrix, the index at which each state's
    links end, and the number of terms of the Taylor series.
    """
    is_link = np.frombuffer(allowed, bool).reshape(k, k) | np.eye(k, dtype=bool)
    origins, targets = is_link.nonzero()
    order = np.lexsort((origins != targets, origins))
    reached, n_jumps = is_link, 1
    while ((further := (1.0 * reached @ is_link) > 0) != reached).any():
        reached, n_jumps = further, n_jumps + 1
    return (origins * k + targets)[order], is_link.sum(1).cumsum(), _TERMS + n_jumps


class ContinuousTime(Transitions):
    """A continuous-time Markov chain (multi-state model) that is observed at irregular times.

    With covariates z, the generator Q and the transition matrix P for a time gap d are

        Q[i, j] = rates[i, j] * exp(coefficients[i, j] @ z)    for j != i
        Q[i, i] = -(the sum of Q[i, j] over j != i)
        P(d) = expm(Q * d)

    The covariates in a step's row apply to the gap that ends at that step. R's msm package uses the
    covariates of the previous row instead. The methods `matrices` and `mean_dwell_times` describe
    the chain at given covariates.

    Parameters
    ----------
    rates : (K, K), the transition rates (intensities) per unit of time when all covariates are 0.
        If the times are dates, the unit is a day. A rate of 0 is a structural zero, which forbids
        the jump. The diagonal is ignored, so you can pass a generator matrix
    coefficients : (K, K, C), the log hazard ratios. For one covariate, the shape may be (K, K)
    exact : the absorbing states whose time of entry is observed exactly, such as death. See Notes
    n_redundant : the number of covariates that were constant, or linear combinations of the others,
        in the data of the latest fit. `n_parameters` does not count their coefficients

    Notes
    -----
    The states in `exact` are called exact states. The first step at which an exact state is
    observed gives the time at which the chain entered it, so the likelihood contains a density for
    that time. A step with neither an observation nor a label is not treated as a time of entry.
    After the last observed or labelled step, the chain may enter an exact state at any time.

    Except at the first step of a sequence, each observation without a label must show whether the
    chain is in an exact state. This means that its highest likelihood in an exact state and its
    highest likelihood in any other state must differ by a factor of at least a million. If they do
    not, a ValueError is raised.

    Examples
    --------
    >>> decay = fh.ContinuousTime([[0, 0.5], [0, 0]])
    >>> model = fh.HMM([1, 0], decay, fh.Categorical(np.eye(2)))
    >>> model.filter(fh.Sequences([0, np.nan], times=[0, 2])).round(3)
    array([[1.   , 0.   ],
           [0.368, 0.632]])
    """

    parameters = _RATES
    settings = ("exact", "n_redundant")
    _optional_settings = settings
    _reads_times = _is_local = _has_coupled_parameters = True
    rates: Array
    coefficients: Array | None  # type: ignore[assignment]

    def __init__(
        self,
        rates: ArrayLike,
        coefficients: ArrayLike | None = None,
        exact: ArrayLike = (),
        n_redundant: int = 0,
    ) -> None:
        array = numbers("rates", rates).astype(np.float64)
        if array.ndim == 2:
            np.fill_diagonal(array, 0.0)
        self.rates, self.coefficients = array, None
        if coefficients is not None:
            slopes = numbers("coefficients", coefficients)
            self.coefficients = slopes[..., None] if slopes.ndim == 2 else slopes
            self.parameters = _WITH_COEFFICIENTS
        self.n_covariates = 1 + self._check().get("Z", 0)  # The gap follows the covariates.
        self.exact = checked_exact(exact, self.rates)
        self.n_redundant = count("n_redundant", n_redundant)
        require_redundant(self.n_redundant, self._n_user_covariates, "covariates")
        require_room(
            f"ContinuousTime with {self.n_states:,} states", 800 * LANES * self.n_states**2
        )

    @classmethod
    def initial(cls, guess: Array, covariates: Array, rng: np.random.Generator) -> Self:
        """Create starting values whose matrix across an average gap is roughly `guess`.

        The last column of `covariates` contains the gaps. See `fh.Transitions.initial`.
        """
        gap = covariates[:, -1].mean() if len(covariates) else 1.0
        slopes = np.zeros((*guess.shape, covariates.shape[1] - 1))
        return cls(guess / gap, slopes if slopes.size else None)

    def _on_bounds(self) -> dict[str, Array]:
        fixed = {"rates": self.rates == 0}
        if self.coefficients is not None:
            fixed["coefficients"] = fixed["rates"][..., None].repeat(self._n_user_covariates, 2)
        return fixed

    def _reordered(self, order: Array) -> Self:
        moved = {
            name: self.parameters[name].reordered(own, order)
            for name, own in self._parameter_values().items()
        }
        exact = np.argsort(order)[list(self.exact)]
        return self._from_arguments(
            self._arguments() | moved | ({"exact": exact} if self.exact else {})
        )

    def _has_free_parameters(self) -> Array:
        return np.asarray(self.rates.any(1))

    # Results

    def _rows(self, covariates: ArrayLike | None) -> Array:
        """Check the argument `covariates`, and return it as an array (n, C)."""
        width = self._n_user_covariates
        if covariates is None and width:
            raise ValueError(f"these rates depend on {width} covariates, so pass covariates=")
        rows = (
            np.empty((1, 0))
            if covariates is None
            else covariate_rows(covariates, self._headers, width)
        )
        require("covariates", rows, np.isfinite(rows), "finite")
        return rows

    def matrices(self, gaps: ArrayLike, covariates: ArrayLike | None = None) -> Array:  # type: ignore[override]
        """Compute the transition matrix expm(Q * gap) for each gap.

        Parameters
        ----------
        gaps : a length of time, or an array (n,) of lengths
        covariates : (1, C) or (n, C), required if the rates depend on covariates. The columns of a
            table are selected by name

        Returns
        -------
        An array (n, K, K). Entry [row, i, j] is the probability of being in state j at the end of
        the gap, given state i at its beginning.

        Examples
        --------
        >>> fh.ContinuousTime([[0, 1], [0, 0]]).matrices([1, 3])[:, 0].round(2)
        array([[0.37, 0.63],
               [0.05, 0.95]])
        """
        times, rows = numbers("gaps", gaps).ravel(), self._rows(covariates)
        require("gaps", times, (times >= 0) & (times < np.inf), "finite, and 0 or more")
        if 1 != len(times) != len(rows) != 1:
            raise ValueError(
                f"there are {len(times)} gaps and {len(rows)} rows of covariates. Give the same "
                "number of each, or one of either"
            )
        table = np.empty((len(times) if len(rows) == 1 else len(rows), self.n_covariates))
        table[:, :-1], table[:, -1] = rows, times
        return self._step_matrices(table)

    def mean_dwell_times(self, covariates: ArrayLike | None = None) -> Array:
        """Compute the mean dwell time (sojourn time) of each state, which is -1 / Q[i, i].

        Parameters
        ----------
        covariates : (n, C), required if the rates depend on covariates. The columns of a table are
            selected by name

        Returns
        -------
        An array (K,), or (n, K) if covariates are given. An absorbing state has the value inf.

        Examples
        --------
        >>> fh.ContinuousTime([[0, 0.25], [0, 0]]).mean_dwell_times()
        array([ 4., inf])
        """
        logs = np.tensordot(self._rows(covariates), self._linear[..., 1:], (1, 2))
        with np.errstate(divide="ignore"):
            times = 1 / np.exp(self._linear[..., 0] + logs).sum(2, where=self.rates > 0)
        return np.asarray(times[0] if covariates is None else times)

    def stationary(self) -> Array:
        if self.coefficients is not None:
            self._constant_matrix("a stationary distribution")
        return stationary(self._uniformised()[0])

    def _uniformised(self) -> tuple[Array, float]:
        """Return the uniformised chain's matrix, and the rate at which that chain takes steps.

        The matrix has the same stationary distribution as the continuous-time chain.
        """
        pace = 2 * self.rates.sum(1).max() or 1.0
        return (self.rates + np.diag(pace - self.rates.sum(1))) / pace, pace

    def _own_columns(self, covariates: Array) -> Array:
        """Return the columns that the rates use: only the gaps, if the others are for the start."""
        return covariates if covariates.shape[1] == self.n_covariates else covariates[:, -1:]

    def _step_matrices(self, covariates: Array) -> Array:
        return made_matrices(self._steps(()), self.n_states, self._own_columns(covariates))

    def _typical_matrices(self, covariates: Array) -> Array:
        return self._step_matrices(np.insert(covariates, covariates.shape[1], 1.0, axis=1))

    def _entry_name(self, name: str, index: tuple, headers: Headers) -> str:
        return "rate" if name == "rates" else f"{self._names(headers)[index[2]]} (log hazard ratio)"

    def _names(self, headers: Headers) -> list[str]:
        width = self._n_user_covariates
        return indicator_names(headers.covariates, headers.covariate_levels, width, "covariate")

    # In the kernels

    @property
    def _is_compiled(self) -> bool:
        return True

    @cached_property
    def _linear(self) -> Array:
        """(K, K, 1 + C): each log rate and its coefficients. A forbidden jump has zeros."""
        values = np.zeros((*self.rates.shape, self.n_covariates))
        np.log(self.rates, out=values[..., 0], where=self.rates > 0)
        if self.coefficients is not None:
            values[..., 1:] = self.coefficients * (self.rates > 0)[..., None]
        return read_only(values)

    @cached_property
    def _links(self) -> tuple[Array, Array, int]:
        return _links((self.rates > 0).tobytes(), self.n_states)

    def _steps(self, exact: tuple[int, ...]) -> StepTransitions:
        k, f, (cells, stops, n_terms) = self.n_states, self.n_covariates, self._links
        is_exact = np.bincount(np.array(exact, np.intp), minlength=k)
        table = kernels.TABLE.sized(K=k, L=len(cells), F=f).pack(
            lengths=[len(cells), f, n_terms],
            is_exact=is_exact,
            stops=stops,
            targets=cells % k,
            coefficients=self._linear.reshape(-1, f)[cells],
        )
        return StepTransitions(
            kernels.fill,
            kernels.count,
            table,
            width=f + bool(exact),
            n_sums=self._sums.size,
            cost=0.1 * k * (n_terms * len(cells) + 3 * k * k),
            scratch_rows=kernels.scratch_rows(k, len(cells), f, n_terms),
        )

    @property
    def _sums(self) -> Any:
        f = self.n_covariates
        return kernels.SUMS.sized(K=self.n_states, L=len(self._links[0]), F=f, P=f * (f + 1) // 2)

    def _markov(self, start: Array, ends: bool) -> Markov:
        return VaryingMarkov(start, self._steps(self.exact))

    def _for_kernels(
        self, sequences: PackedSequences, blanks: Callable[[], tuple[Array, Array]]
    ) -> Array | None:
        """Return the covariates and gaps, followed by a column of flags if a state is exact."""
        assert sequences.covariates is not None
        covariates = self._own_columns(sequences.covariates)
        return (
            with_observation_flags(covariates, sequences, *blanks()) if self.exact else covariates
        )

    @property
    def _exact_states(self) -> tuple[int, ...]:
        return self.exact

    def _entry_weights(self, covariates: Array) -> Array:
        return made_matrices(self._steps(self.exact), self.n_states, covariates)

    def _for_sampling(self) -> Transitions:
        return ContinuousTime(self.rates, self.coefficients) if self.exact else self

    def _from_counts(self, counts: Counts, batch: Batch) -> Jumps:
        k, f, cells = self.n_states, self.n_covariates, self._links[0]
        sums, pairs = self._sums.split(counts.transitions), _triangle(f)
        jumps, gradient, information = (
            np.zeros(k * k),
            np.zeros((k * k, f)),
            np.zeros((k * k, f, f)),
        )
        jumps[cells], gradient[cells] = sums.jumps, sums.gradient
        information[cells] = sums.information[:, pairs]
        point, centres = self._linear.reshape(-1, f), np.zeros(f - 1)
        quadratic = Quadratic(point, gradient, information, centres, sums.design[pairs])
        return Jumps(jumps.reshape(k, k), quadratic)

    def _arrivals(self, counts: Counts) -> Array:
        return counts.transitions[: self.n_states]

    def _can_use(self, statistics: object) -> bool:
        return isinstance(statistics, Jumps)

    # The M-step

    def _holds_entries(self, name: str) -> bool:
        return True

    def _fixed(self, frozen: Collection[str]) -> Array:
        """Return a mask of the fixed and frozen entries, in the shape of `_linear`."""
        return np.dstack([mask | (name in frozen) for name, mask in self._fixed_entries.items()])

    def update(self, statistics: Jumps, frozen: Collection[str] = ()) -> Self:
        fixed, quadratic = self._fixed(self._checked_frozen(frozen)), statistics.quadratic
        found = quadratic.maximum(self._linear, fixed)
        if (is_beyond := abs(found[..., 0]) > _LARGEST_LOG_RATE).any():
            self._require_centred(quadratic)
            # These estimates diverge, which `_fit_warnings` reports.
            found[is_beyond] = self._linear[is_beyond]
        is_known = self.coefficients is not None and statistics.counts.any()
        if is_known and (n_redundant := quadratic.n_redundant) != self.n_redundant:
            return self._with_linear(found, fixed, n_redundant=n_redundant)
        return self._with_linear(found, fixed)

    def _with_linear(self, linear: Array, is_kept: Array, **settings: Any) -> Self:
        """Return a copy with these log rates and coefficients. Kept entries are not rounded."""
        values = {"rates": np.where(is_kept[..., 0], self.rates, np.exp(linear[..., 0]))}
        if self.coefficients is not None:
            values["coefficients"] = np.where(is_kept[..., 1:], self.coefficients, linear[..., 1:])
        return self._with_values(values | settings)

    def _require_centred(self, quadratic: Quadratic) -> None:
        sds = quadratic.sds
        for n in np.flatnonzero((sds > 0) & (abs(quadratic.means) > _FAR * sds)):
            raise ValueError(
                "an estimate in `rates` is beyond the range of a float. `rates` gives the rates at "
                "the point where all covariates are 0, but the mean of "
                f"{self._names(self._headers)[n]} is very far from 0 compared with its standard "
                "deviation. Subtract a typical value from that covariate, such as "
                f"{quadratic.means[n]:.4g}"
            )

    def _gradient(self, statistics: Jumps) -> dict[str, Array]:
        gradient = statistics.quadratic.gradient_at(self._linear)
        by_name = {
            "rates": count_ratios(gradient[..., 0], self.rates),
            "coefficients": gradient[..., 1:],
        }
        return {name: by_name[name] for name in self.parameters}

    def _preconditioner(self, statistics: Jumps, pseudocount: float) -> Preconditioner | None:
        """Return the exact gradient and information, for the log rates and then the slopes."""
        own, f = statistics.quadratic, self.n_covariates
        cells = np.flatnonzero(~self._fixed(()))
        cells = cells[np.argsort(cells % f > 0, kind="stable")]
        if not 0 < len(cells) <= _MOST_PRECONDITIONED or self._has_own_update:
            return None
        jumps, features = np.divmod(cells, f)
        is_fitted = own.design_factor.diagonal()[features] > 0
        is_coupled = (jumps == jumps[:, None]) & is_fitted & is_fitted[:, None]
        information = own.information + LEAST_CURVATURE * own.design
        information = information[jumps[:, None], features[:, None], features] * is_coupled
        return Preconditioner.of(own.gradient.ravel()[cells] * is_fitted, information)

    def _with_start(self, statistics: Jumps, firsts: Array) -> Jumps:
        """Return the statistics plus a quadratic approximation of a stationary start's term."""
        (matrix, pace), shares = self._uniformised(), self.stationary()
        by_matrix = stationary_gradient(matrix, shares, count_ratios(firsts, shares))
        slopes = (by_matrix - by_matrix.diagonal()[:, None]) * self.rates / pace
        own = statistics.quadratic.about(self._linear.reshape(-1, 1), np.empty(0))
        # The curvature of a log-logistic function is at most 1/4 for each sequence.
        curvatures = (self.rates > 0).reshape(-1, 1, 1) * firsts.sum() / 4
        sums = {
            "gradient": own.gradient + slopes.reshape(-1, 1),
            "information": own.information + curvatures,
        }
        return Jumps(statistics.counts, replace(own, **sums))

    def _updated_as_stationary(
        self, statistics: Jumps, firsts: Array, pseudocount: float, frozen: Collection[str]
    ) -> Self:
        return self.update(self._with_start(statistics, firsts), frozen)

    def _gradient_as_stationary(self, statistics: Jumps, firsts: Array) -> dict[str, Array]:
        return self._gradient(self._with_start(statistics, firsts))

    def _units(self, statistics: Jumps | None = None) -> dict[str, Array]:
        """Return larger units for rarer jumps, about which one step has less information."""
        if statistics is None:
            return {}
        n_steps = statistics.quadratic.design[0, 0] / self.n_states
        sds = np.sqrt(1 + n_steps / (1 + statistics.counts))
        return {"rates": sds, "coefficients": sds[..., None] / statistics.quadratic.sizes[1:]}

    # Once a fit has converged

    def _perturbations(self, statistics: Jumps) -> Iterator[Self]:
        for linear in plateaus.escapes(self._linear, statistics.counts, statistics.quadratic):
            is_kept = self._fixed(()) | (linear == self._linear)
            if (is_kept | (abs(linear) < _LARGEST_LOG_RATE))[..., 0].all():
                yield self._with_linear(linear, is_kept)

    def _fit_warnings(
        self, statistics: Jumps, pseudocount: float, headers: Headers
    ) -> Iterator[str]:
        counts, quadratic = statistics.counts, statistics.quadratic
        return rate_warnings(counts, quadratic, self._linear, self._fixed(()), self._names(headers))


@lru_cache
def _triangle(n: int) -> Array:
    """A symmetric table of the places of a lower triangle's entries, row by row."""
    high, low = np.maximum.outer(range(n), range(n)), np.minimum.outer(range(n), range(n))
    return np.asarray(high * (high + 1) // 2 + low)
