"""Linear regression with Gaussian noise, on previous observations and on regressors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from decimal import localcontext
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, count
from ..data.limits import require_room
from ..data.packed import PackedSequences, one_sequence
from ..engine.densities import Density, ScalarKernels
from ..engine.extreme.evidence import decimals
from ..kernels.driver.job import NO_FLOATS
from ..kernels.families import least_squares, regression, residuals
from ..parameters import Parameter
from ..parameters.checks import require_redundant
from ..parameters.declaration import replaces
from ..parameters.whitening import cholesky_in_order, design_factor
from . import exact
from .arithmetic import typical_weight
from .base import blended
from .covariances import CovarianceKind, covariance_kind
from .floor import require_finite
from .gaussian.noise import GaussianNoise
from .gaussian.starting import robust_moments, smoothed_values, typical_variances
from .inputs import checked_predictors, complete_regressors, first_steps, scored_inputs
from .linear import LinearPredictor, checked_coefficients
from .marginals import Marginals, Normal
from .moments import Moments
from .residuals import Residuals, predictions


@lru_cache
def _estimator(
    kind: CovarianceKind, k: int, d: int, n_predictors: int, lags: int, n_redundant: int
) -> ScalarKernels:
    q = d + n_predictors
    lengths = {"K": k, "D": d, "C": 1 + n_predictors, "Q": q}
    return ScalarKernels(
        regression.pack_correlated if kind.is_matrix else regression.pack_diagonal,
        regression.read,
        least_squares.update_correlated if kind.is_matrix else least_squares.update_diagonal,
        lengths=np.array([k, d, n_predictors, lags, n_redundant]),
        table_size=regression.TABLE.sized(**lengths).size,
        statistics=regression.STATISTICS.sized(**lengths),
        n_spreads=math.prod(kind.shape((k, d))),
        n_scratch=regression.SCRATCH.sized(K=k, D=d, Q=q, N=k * d).size,
        gradient=(residuals.gradient_correlated if kind.is_matrix else residuals.gradient_diagonal),
        n_centres=k * q,
    )


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Regression(LinearPredictor, GaussianNoise):
    """A linear regression or autoregression in each state (a Markov-switching regression).

    With L lags and R regressors z, an observation of D features (columns) in state k is

        x[t] = c + A_1 x[t-1] + ... + A_L x[t-L] + B z[t] + e[t],    e[t] ~ N(0, Sigma)

    Each state has its own c, A, B and Sigma. `coefficients[k]` is the matrix [c, A_1, ..., A_L, B],
    which has D rows. Pass the regressors with the data, as in `fh.Sequences(x, regressors=z)`.

    Parameters
    ----------
    coefficients : (K, D, 1 + lags * D + R), or (K, 1 + lags + R) for one feature. The last axis
        contains the intercept, the D coefficients of lag 1, those of lag 2 and so on, and then the
        coefficients of the R regressors.
    covariances, covariance : the covariances Sigma of the noise and their type, as for `Gaussian`
    lags : L, the order of the autoregression
    n_redundant : the number of lagged values and regressors that were constant, or were linear
        combinations of the others, in the data of the latest fit. Their coefficients are not
        counted in `n_parameters`. You need not pass this number, because a fit sets it.

    Notes
    -----
    `fh.fit` accepts the options `lags` and `covariance`. The likelihood is conditional on the first
    L steps of each sequence. A step with a missing lag or regressor does not contribute to it.

    Examples
    --------
    >>> dose = np.linspace(0, 1, 2000)
    >>> lines = fh.Regression([[0, 0.5, 2], [4, 0.2, -1]], [0.01, 0.01], lags=1)
    >>> truth = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], lines)
    >>> x = truth.sample(2000, regressors=dose, seed=0).observations
    >>> fit = fh.fit(fh.Sequences(x, regressors=dose), 2, fh.Regression, lags=1, seed=0)
    >>> fit.model.emission.coefficients[:, 0, 1:].round(1)
    array([[ 0.5,  2. ],
           [ 0.2, -1. ]])
    """

    coefficients: Array
    covariances: Array
    covariance: str
    lags: int
    n_redundant: int = 0
    parameters = {"coefficients": Parameter("K, D, P")}
    settings = ("covariance", "lags", "n_redundant")

    def __init__(
        self,
        coefficients: ArrayLike,
        covariances: ArrayLike,
        covariance: str = "diag",
        lags: int = 0,
        n_redundant: int = 0,
    ) -> None:
        lags = count("lags", lags)
        shapes = "(K, D, 1 + lags * D + R) for R regressors, or (K, 1 + lags + R) if D is 1"
        vars(self).update(
            coefficients=checked_coefficients(coefficients, shapes),
            covariances=covariances,
            covariance=covariance,
            lags=lags,
            n_redundant=count("n_redundant", n_redundant),
        )
        lengths = self._check()
        if lengths["P"] < (least := 1 + lags * lengths["D"]):
            raise ValueError(
                f"with {lags} lags of {lengths['D']} features, the last axis of coefficients must "
                f"have a length of at least {least}, for the intercept and the lagged values. Its "
                f"length is {lengths['P']}"
            )
        require_redundant(self.n_redundant, lengths["P"] - 1, "lagged values and regressors")
        vars(self).update(n_lags=lags, n_regressors=lengths["P"] - least)
        require_room("the statistics of this regression", 8 * lengths["K"] * self._n_inputs**2)

    def _count_redundant(self, statistics: Residuals) -> int | None:
        if not statistics.moments.counts.any():
            return None
        factor = cholesky_in_order(*statistics.pooled_predictors())
        return int(np.count_nonzero(factor.diagonal() == 0))

    # Starting values

    @classmethod
    def initial(
        cls,
        x: Array,
        posteriors: Array,
        rng: np.random.Generator,
        covariance: str = "diag",
        lags: int = 0,
    ) -> Self:
        """Compute starting values by weighted least squares in each state.

        Parameters
        ----------
        x, posteriors, rng : as for `Emission.initial`. `x` is one sequence of observations, without
            lags or regressors. `fh.fit` also uses the regressors of its data.
        covariance : "diag", "spherical", "full" or "tied"
        lags : the order of the autoregression

        Returns
        -------
        A `Regression` with K states.

        Examples
        --------
        >>> rng = np.random.default_rng(0)
        >>> x, guess = rng.normal(size=(50, 1)), np.ones((50, 1))
        >>> fh.Regression.initial(x, guess, rng, lags=2).coefficients.shape
        (1, 1, 3)
        """
        return cls._initial_by_least_squares(one_sequence(x), posteriors, covariance, lags)

    @classmethod
    def _initial_for(
        cls, sequences: PackedSequences, posteriors: Array, rng: np.random.Generator, **options: Any
    ) -> Self:
        if replaces(cls, Regression, "initial"):
            return super()._initial_for(sequences, posteriors, rng, **options)
        return cls._initial_by_least_squares(sequences, posteriors, **options)

    @classmethod
    def _initial_by_least_squares(
        cls, sequences: PackedSequences, posteriors: Array, covariance: str = "diag", lags: int = 0
    ) -> Self:
        kind, shape = covariance_kind(covariance), (posteriors.shape[1], sequences.values.shape[1])
        x = scored_inputs(sequences, count("lags", lags))
        centre, spread, is_constant = robust_moments(x[:, : shape[1]])
        coefficients = np.zeros((*shape, 1 + x.shape[1] - shape[1]))
        coefficients[..., 0] = centre
        guess = cls(coefficients, kind.from_variances(spread, is_constant, shape), covariance, lags)
        weights = blended(posteriors)
        guess = guess.update(guess.statistics(x, weights), frozen=["covariances"])
        # The residuals are small after that M-step, so this pass loses fewer digits.
        statistics = guess.statistics(x, weights)
        # A spherical model pools the variances of the features, so a diagonal model is used to
        # compute them separately.
        by_feature = guess if kind.is_matrix else Regression(guess.coefficients, np.ones(shape))
        moments = by_feature._noise_moments(statistics, by_feature._estimate(statistics).spreads)
        spread = np.where(is_constant, spread, np.minimum(spread, typical_variances(moments)))
        typical = kind.from_variances(spread, is_constant, shape)
        values = smoothed_values(guess, statistics, typical, typical_weight(posteriors))
        return cls(values["coefficients"], values["covariances"], covariance, lags)

    # Densities and statistics

    @property
    def _estimator(self) -> ScalarKernels:
        k, d, n_columns = self.coefficients.shape
        return _estimator(self._kind, k, d, n_columns - 1, self.lags, self.n_redundant)

    def _density(self, centres: Array = NO_FLOATS) -> Density:
        (k, d, c), q = self.coefficients.shape, self._n_inputs
        return Density(
            regression.fill,
            regression.count,
            self._table(centres),
            width=q,
            n_sums=regression.SUMS.sized(K=k, D=d, S=q + 1).size,
            cost=0.02 * k * (4 + d * (c + d)),
            size=d,
            scratch_rows=q + 3,
            workspace_rows=d * (d + 3),
            estimator=self._estimator,
            exact=partial(_in_decimals, self._kind, self.coefficients, self.covariances),
        )

    def _statistics_from(self, *arrays: Array) -> Residuals:
        _, counts, means, scatter, imputed = arrays
        return Residuals(self.coefficients, Moments("full", counts, means, scatter), imputed)

    def _arrays_of(self, statistics: Residuals) -> list[Array]:
        self._require_own(statistics)
        joint = statistics.moments
        return [
            statistics.coefficients,
            joint.counts,
            joint.means,
            joint.scatter,
            statistics.guessed,
        ]

    def _require_own(self, statistics: Residuals) -> None:
        if (shape := statistics.coefficients.shape) != self.coefficients.shape:
            raise ValueError(
                "the statistics come from another model: their coefficients have the shape "
                f"{shape}, not {self.coefficients.shape}. Compute them with the emission that you "
                "are updating"
            )

    def _recount_centres(self, statistics: Residuals) -> Array:
        return statistics.moments.means

    # The M-step

    def _noise_moments(self, statistics: Residuals, spreads: Array) -> Moments:
        kind, d, joint = self._kind, self.n_features, statistics.moments
        require_finite(joint.scatter)
        counts = joint.counts[:, :d]
        means = joint.means[:, :d] + predictions(statistics.coefficients, joint.means[:, d:])
        matrices = kind.matrices(spreads.reshape(self.covariances.shape), self._mean_shape)
        scatter = kind.scatter_of(counts[..., None] * matrices)
        imputed = kind.scatter_of(statistics.guessed)
        return Moments(self.covariance, counts, means, scatter, imputed)

    def _whitening(self, statistics: Residuals) -> dict[str, Array]:
        return {"coefficients": design_factor(*statistics.pooled_predictors())}

    def _state_means(self) -> Array | None:
        return self.coefficients[:, 0, 0] if self.coefficients.shape[2] == 1 else None

    def marginals(self, x: Array) -> Marginals:
        predictors = self._read(x).as_floats()[:, self.n_features :]
        means = self.coefficients[..., 0] + np.tensordot(
            predictors, self.coefficients[..., 1:], (1, 2)
        )
        return Normal(means, self._sds())

    def _linear_form(self) -> tuple[Array, Array] | None:
        if replaces(type(self), Regression, "log_density", "marginals"):
            return None
        return self.coefficients, self._kind.matrices(self.covariances, self._mean_shape)

    # Sampling

    def _draw_steps(self, states: Array, predictors: Array, rng: np.random.Generator) -> Array:
        """Draw the intercept plus noise, and add the terms of the given predictors.

        If `predictors` has fewer columns than the model, they are taken to be the regressors.
        """
        x = self._noise(states, rng) + self.coefficients[..., 0].take(states, 0)
        for slopes, column in zip(self.coefficients.T[::-1], predictors.T[::-1]):
            x += slopes.T.take(states, 0) * column[:, None]
        return x

    def sample(
        self, states: ArrayLike, rng: np.random.Generator, predictors: ArrayLike | None = None
    ) -> Array:
        """Draw an observation from each of the given states.

        Parameters
        ----------
        states, rng : as for `Emission.sample`
        predictors : (T, lags * D + R), the lagged values and the regressors at each step, in the
            order of the coefficients

        Returns
        -------
        The observations, of shape (T, D).

        Examples
        --------
        >>> line = fh.Regression([[1, 2]], [1e-6])
        >>> line.sample([0, 0], np.random.default_rng(0), [[0], [3]]).ravel().round(1)
        array([1., 7.])
        """
        states = self._states(states)
        shape = len(states), self.coefficients.shape[2] - 1
        return self._draw_steps(states, checked_predictors(predictors, shape), rng)

    def _sample_along(self, paths: PackedSequences, rng: np.random.Generator) -> Array | None:
        """Draw whole sequences. See `_add_lags` for the lags that precede their starts."""
        if replaces(type(self), Regression, "sample"):
            return super()._sample_along(paths, rng)
        return self._draw_sequences(paths, None, rng)

    def _sample_like(self, paths: PackedSequences, x: Array, rng: np.random.Generator) -> Array:
        if replaces(type(self), Regression, "sample"):
            return super()._sample_like(paths, x, rng)
        return self._draw_sequences(paths, x, rng)

    def _draw_sequences(
        self, paths: PackedSequences, real: Array | None, rng: np.random.Generator
    ) -> Array:
        """Draw whole sequences. If `real` is given, it supplies their first `lags` values."""
        states = self._states(paths.values[:, 0])
        regressors = complete_regressors(paths, self.n_regressors)
        x = self._draw_steps(states, regressors, rng)
        if self.lags and len(x):
            _add_lags(x, self.coefficients, self.lags, paths, regressors, real)
        return x


def _add_lags(
    x: Array,
    coefficients: Array,
    lags: int,
    paths: PackedSequences,
    regressors: Array,
    real: Array | None,
) -> None:
    """Add the autoregressive terms, in place, to a sample `x` that has all the other terms.

    If `real` is given, each sequence copies its first `lags` values from it. A missing value among
    them is replaced by the fixed point of the autoregression of its step's state, at the mean of
    the regressors. Without `real`, the lags that precede a sequence are set to the fixed point of
    its first state.
    """
    d, states = x.shape[1], np.ascontiguousarray(paths.values[:, 0], np.intp)
    slopes = coefficients[..., 1 : 1 + lags * d].reshape(-1, d, lags, d)
    drifts = coefficients[..., 0] + coefficients[..., 1 + lags * d :] @ regressors.mean(0)
    levels = (np.linalg.pinv(np.eye(d) - slopes.sum(2)) @ drifts[..., None])[..., 0]
    if real is not None:
        rows = first_steps(paths, lags)
        x[rows] = np.where(np.isnan(real[rows]), levels[states[rows]], real[rows])
    lengths, n_given = np.ascontiguousarray(paths.lengths, np.intp), 0 if real is None else lags
    flat = slopes.ravel(), d, lags, n_given, lengths, states, levels.ravel(), x.ravel()
    regression.add_lags(*flat)


def _in_decimals(kind: CovarianceKind, coefficients: Array, covariances: Array, x: Array) -> Array:
    """See `Density.exact`. `x` has the D observations and then the predictors."""
    (k, d, _), is_missing, x = coefficients.shape, np.isnan(x), np.nan_to_num(x)
    is_seen = ~is_missing[:, :d] & ~is_missing[:, d:].any(1, keepdims=True)
    observed, design = decimals(x[:, :d]), decimals(np.insert(x[:, d:], 0, 1.0, axis=1))
    columns = []
    with localcontext(prec=exact.precision_for(abs(x))):
        for own, covariance in zip(decimals(coefficients), kind.matrices(covariances, (k, d))):
            residuals = observed - design @ own.T
            columns.append(exact.correlated(np.zeros((1, d)), covariance[None], residuals, is_seen))
    return np.hstack(columns)
