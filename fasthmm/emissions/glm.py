"""Generalised linear models, in which a link function relates the mean to the regressors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, count, read_only, require
from ..data.factors import input_rows
from ..data.limits import require_room
from ..data.packed import PackedSequences
from ..data.schema import Headers
from ..engine.densities import Density, ScalarKernels
from ..kernels.driver.job import NO_FLOATS
from ..kernels.families import gamma, glm
from ..parameters import Parameter
from ..parameters.checks import require_redundant
from ..parameters.declaration import replaces
from ..parameters.quadratic import Quadratic
from ..parameters.scalable import Scalable
from .categorical import choices
from .compiled import Floored
from .contexts import symbol_rules
from .counts import poisson_draws
from .floor import FloorResult, floored_variances
from .glm_distributions import DISTRIBUTIONS, distribution_named
from .glm_fitting import separation_warnings, starting_glm
from .inputs import checked_predictors, scored_inputs
from .linear import LinearPredictor, checked_coefficients
from .marginals import Marginals, from_scipy
from .negative_binomial import negative_binomial_marginals

_OF_FEATURES = {"coefficients": Parameter("K, D, P")}
_OF_CLASSES = {"coefficients": Parameter("K, M, P")}
_WITH_DISPERSIONS = _OF_FEATURES | {"dispersions": Parameter("K, D", "positive")}
_FEATURE_SHAPES = "(K, D, 1 + R) for R regressors, or (K, 1 + R) if D is 1"
_CLASS_SHAPES = "(K, M, 1 + R) for M classes and R regressors"


@dataclass(frozen=True, eq=False)
class GLMStatistics(Scalable):
    """The statistics of a `GLM`, which can be added with `+`.

    `quadratic` contains the gradient and the information of the coefficients. The other fields are
    (K, D) arrays for estimating the dispersions.
    """

    counts: Array
    deviances: Array
    slopes: Array
    drops: Array
    dispersions: Array
    """The dispersions at which the sums were computed."""
    quadratic: Quadratic

    __array_ufunc__ = None

    @property
    def sums(self) -> list[Array]:
        return [self.counts, self.deviances, self.slopes, self.drops]

    def __add__(self, other: GLMStatistics) -> GLMStatistics:
        counts, deviances, slopes, drops = map(np.add, self.sums, other.sums)
        quadratic = self.quadratic + other.quadratic
        return GLMStatistics(counts, deviances, slopes, drops, other.dispersions, quadratic)

    def __rmul__(self, factor: float) -> GLMStatistics:
        counts, deviances, slopes, drops = (factor * own for own in self.sums)
        quadratic = factor * self.quadratic
        return GLMStatistics(counts, deviances, slopes, drops, self.dispersions, quadratic)


@lru_cache
def _estimator_for(name: str, k: int, d: int, n: int, r: int) -> ScalarKernels:
    own, size = DISTRIBUTIONS[name], n * (r + 1)
    n_own = own.formulas.table.sized(K=k, D=d).size
    return ScalarKernels(
        own.pack,
        glm.read,
        own.update,
        lengths=np.array([k, d, n, r, n_own]),
        table_size=n_own + glm.TABLE.sized(K=k, D=d, J=n, F=r + 1, R=r).size,
        statistics=glm.STATISTICS.sized(K=k, D=d, B=k * d, N=size, R=r, F=r + 1),
        n_spreads=k * d * own.has_dispersions,
        n_scratch=max(size * (size + 2), 4 * k * d),
        gradient=own.gradient,
        n_centres=r,
    )


@dataclass(frozen=True, eq=False, repr=False, init=False)
class GLM(LinearPredictor, Floored):
    """A generalised linear model in each state (a GLM-HMM).

    With R regressors z, the linear predictor of feature d in state k is

        eta = coefficients[k, d, 0] + coefficients[k, d, 1:] @ z

    The outcome x then has one of these distributions:

        "bernoulli"          P(x = 1) = 1 / (1 + exp(-eta))
        "categorical"        P(x = m) = exp(eta[m]) / sum(exp(eta)), with an eta for each class m
        "poisson"            mean = exp(eta), variance = mean
        "negative_binomial"  mean = exp(eta), variance = mean + dispersion * mean^2
        "gamma"              mean = exp(eta), variance = dispersion * mean^2

    The D features (columns) are independent given the state and the regressors. Pass the regressors
    with the data, as in `fh.Sequences(x, regressors=z)`. For Gaussian outcomes, use `Regression`.

    Parameters
    ----------
    coefficients : (K, D, 1 + R), or (K, 1 + R) for one feature. An intercept and R slopes for each
        state and feature. For "categorical" with M classes, the shape is (K, M, 1 + R). The
        coefficients of class 0 are subtracted from those of every class, so that the linear
        predictors are log-odds relative to class 0.
    distribution : one of the five names above
    dispersions : (K, D), or (K,) for one feature. Only "negative_binomial" and "gamma" have
        dispersions, which are the reciprocals of the size and of the shape. The default is 1.
    n_redundant : the number of regressors that were constant, or were linear combinations of other
        regressors, in the data of the latest fit. You need not pass it, because a fit sets it. The
        coefficients of such regressors are not counted in `n_parameters`.

    Notes
    -----
    `fh.fit` accepts the options `distribution` and `n_classes` (see `initial`). `expected_values`
    returns the mean outcome in each state. A step with a missing regressor does not contribute to
    the likelihood.

    A categorical outcome is one column of integers from 0 to M - 1, so text labels must be
    converted first. For one array with no missing values, use `names, x = np.unique(labels,
    return_inverse=True)`.

    Examples
    --------
    >>> cue = np.random.default_rng(0).normal(size=4000)
    >>> choices = fh.GLM([[-1, 0], [1, 3]], "bernoulli")
    >>> truth = fh.HMM([0.5, 0.5], [[0.99, 0.01], [0.01, 0.99]], choices)
    >>> x = truth.sample(4000, regressors=cue, seed=0).observations
    >>> data = fh.Sequences(x, regressors=cue)
    >>> fit = fh.fit(data, 2, fh.GLM, distribution="bernoulli", seed=0)
    >>> abs(fit.model.emission.coefficients[:, 0, 1].round())
    array([0., 3.])
    """

    coefficients: Array
    distribution: str
    dispersions: Array | None = None
    n_redundant: int = 0
    parameters = _OF_FEATURES
    settings = ("distribution", "n_redundant")
    _is_local = True

    def __init__(
        self,
        coefficients: ArrayLike,
        distribution: str,
        dispersions: ArrayLike | None = None,
        n_redundant: int = 0,
    ) -> None:
        own = distribution_named(distribution)
        shapes = _CLASS_SHAPES if distribution == "categorical" else _FEATURE_SHAPES
        vars(self).update(
            coefficients=checked_coefficients(coefficients, shapes),
            distribution=distribution,
            n_redundant=count("n_redundant", n_redundant),
        )
        if own.has_dispersions:
            given = np.ones(self.coefficients.shape[:2]) if dispersions is None else dispersions
            vars(self).update(dispersions=given, parameters=_WITH_DISPERSIONS)
        elif dispersions is not None:
            raise ValueError(
                f"the distribution {distribution!r} has no dispersions, so omit that argument"
            )
        if self._has_classes:
            vars(self)["parameters"] = _OF_CLASSES
        vars(self)["n_regressors"] = self._check()["P"] - 1
        self._check_values()
        k, d, n, r = self._lengths
        require_room("the statistics of this GLM", 8 * k * d * (n * (r + 1)) ** 2)

    def _check_values(self) -> None:
        require_redundant(self.n_redundant, self.n_regressors, "regressors")
        if self.dispersions is not None:
            is_in_range = (self.dispersions >= 1e-100) & (self.dispersions <= 1e100)
            require("dispersions", self.dispersions, is_in_range, "in 1e-100..1e100")
        if self._has_classes:
            if (n := self.coefficients.shape[1]) < 2:
                raise ValueError(
                    "coefficients must have the shape (K, M, 1 + R), with a row for each of two or "
                    f"more classes, but M is {n}. The row of the first class may be all zeros"
                )
            vars(self)["coefficients"] = read_only(self.coefficients - self.coefficients[:, :1])

    @property
    def _has_classes(self) -> bool:
        return self.distribution == "categorical"

    @property
    def _lengths(self) -> tuple[int, int, int, int]:
        """K, D, the number of linear predictors of one feature, and R."""
        k, n_rows, f = self.coefficients.shape
        return (k, 1, n_rows, f - 1) if self._has_classes else (k, n_rows, 1, f - 1)

    def _on_bounds(self) -> dict[str, Array]:
        fixed = super()._on_bounds()
        fixed["coefficients"][:, 0] = self._has_classes
        return fixed

    def _extent(self, name: str) -> tuple[float, float]:
        if name == "dispersions" and self.distribution == "negative_binomial":
            return glm.LEAST_DISPERSION, np.inf
        return super()._extent(name)

    def _count_redundant(self, statistics: GLMStatistics) -> int | None:
        return statistics.quadratic.n_redundant if statistics.counts.any() else None

    # Starting values

    @classmethod
    def initial(
        cls,
        x: Array,
        posteriors: Array,
        rng: np.random.Generator,
        distribution: str | None = None,
        n_classes: int | None = None,
    ) -> Self:
        """Compute starting values by one Newton step for each state, from a GLM of all the data.

        Parameters
        ----------
        x, posteriors, rng : as for `Emission.initial`. Every column of `x` is an outcome. `fh.fit`
            also uses the regressors of its data.
        distribution : the name of the distribution, which is required
        n_classes : M, for "categorical". The default is the largest class in the data plus 1, and
            the limit is 200.

        Returns
        -------
        A `GLM` with K states.

        Examples
        --------
        >>> fit = fh.fit([0, 1, 2, 2], 1, fh.GLM, distribution="categorical", n_classes=3)
        >>> fit.model.emission.coefficients.shape
        (1, 3, 1)
        """
        return starting_glm(cls, x, x.shape[1], posteriors, distribution, n_classes)

    @classmethod
    def _initial_for(
        cls, sequences: PackedSequences, posteriors: Array, rng: np.random.Generator, **options: Any
    ) -> Self:
        if replaces(cls, GLM, "initial"):
            return super()._initial_for(sequences, posteriors, rng, **options)
        x, width = scored_inputs(sequences, 0), sequences.values.shape[1]
        return starting_glm(cls, x, width, posteriors, **options)

    # Densities and statistics

    @property
    def _estimator(self) -> ScalarKernels:
        return _estimator_for(self.distribution, *self._lengths)

    def _density(self, centres: Array = NO_FLOATS) -> Density:
        (k, d, n, r), own = self._lengths, DISTRIBUTIONS[self.distribution]
        return Density(
            *glm.FILL_AND_COUNT[own.formulas],
            self._table(centres),
            width=d + r,
            n_sums=glm.SUMS.sized(K=k, D=d, J=n, F=r + 1).size,
            cost=k * d * n * (0.6 + 0.04 * r),
            size=d * n,
            scratch_rows=glm.scratch_rows(n, r),
            estimator=self._estimator,
            n_predictors=r,
            **(symbol_rules(n) if self._has_classes else own.support),
        )

    def _statistics_from(self, *arrays: Array) -> GLMStatistics:
        counts, deviances, slopes, drops, dispersions, *others = arrays
        return GLMStatistics(counts, deviances, slopes, drops, dispersions, Quadratic(*others))

    def _arrays_of(self, statistics: GLMStatistics) -> list[Array]:
        return [*statistics.sums, statistics.dispersions, *statistics.quadratic.arrays]

    def _recount_centres(self, statistics: GLMStatistics) -> Array:
        return statistics.quadratic.means

    # The M-step

    def _spread_names(self) -> list[str]:
        return ["dispersions"] if self.distribution == "gamma" else []

    def _apply_floor(self, spreads: Array, statistics: GLMStatistics) -> FloorResult:
        assert self.dispersions is not None
        sizes = np.full(spreads.shape, glm.LEAST_LOG_SD)
        return floored_variances(spreads, self.dispersions, statistics.counts, sizes)

    def _whitening(self, statistics: GLMStatistics) -> dict[str, Array]:
        return {"coefficients": statistics.quadratic.design_factor}

    def _state_means(self) -> Array | None:
        return None if self.n_regressors else self.coefficients[:, int(self._has_classes), 0]

    def _fit_warnings(
        self, statistics: GLMStatistics, pseudocount: float, headers: Headers
    ) -> Iterator[str]:
        # A gamma's information does not depend on the mean, so it cannot show separation.
        if self.distribution == "gamma":
            return
        fixed, counts = self._fixed_entries["coefficients"], statistics.counts.ravel()
        diverges = statistics.quadratic.diverging(fixed, counts).reshape(fixed.shape)
        yield from separation_warnings(diverges, headers, self._has_classes)

    # Predictions and sampling

    def _means(self, predictors: Array) -> Array:
        """Return the means or the class probabilities, from linear predictors on the last axis."""
        if self._has_classes:
            odds = np.exp(predictors - predictors.max(-1, keepdims=True))
            return np.asarray(odds / odds.sum(-1, keepdims=True))
        means = np.exp(np.minimum(predictors, 300))
        return np.asarray(means / (1 + means) if self.distribution == "bernoulli" else means)

    def expected_values(self, regressors: ArrayLike) -> Array:
        """Compute the mean outcome, or the class probabilities, in each state.

        Parameters
        ----------
        regressors : (n, R), or (n,) for one regressor. The values at which to evaluate the model. A
            table is read by its column names. In an array, a factor must be given as its dummy
            (indicator) variables.

        Returns
        -------
        The means, of shape (n, K, D). For "categorical", the probabilities of the M classes, of
        shape (n, K, M).

        Examples
        --------
        >>> fh.GLM([[0, 1], [2, 0]], "bernoulli").expected_values([0, 3])[..., 0].round(2)
        array([[0.5 , 0.88],
               [0.95, 0.88]])
        """
        headers = self._headers
        rows = input_rows("regressors", regressors, headers.regressors, headers.regressor_levels)
        rows = rows.reshape(-1, 1) if rows.ndim < 2 and self.n_regressors == 1 else rows
        if rows.shape[1:] != (self.n_regressors,):
            raise ValueError(
                f"regressors must have the shape (n, {self.n_regressors}), not {rows.shape}"
            )
        slopes = np.tensordot(rows, self.coefficients[..., 1:], (1, 2))
        return self._means(self.coefficients[..., 0] + slopes)

    def marginals(self, x: Array) -> Marginals:
        if self._has_classes:
            raise TypeError(
                "classes have no order, so a categorical GLM has no mean, quantiles or residuals. "
                "emission.expected_values(regressors) gives the class probabilities in each state"
            )
        means = self.expected_values(self._read(x).as_floats()[:, self.n_features :])
        if self.dispersions is None:
            return from_scipy(self.distribution, means)
        if self.distribution == "gamma":
            return from_scipy("gamma", 1 / self.dispersions, np.zeros(()), means * self.dispersions)
        return negative_binomial_marginals(means, 1 / self.dispersions)

    def sample(
        self, states: ArrayLike, rng: np.random.Generator, predictors: ArrayLike | None = None
    ) -> Array:
        """Draw an outcome from each of the given states.

        Parameters
        ----------
        states, rng : as for `Emission.sample`
        predictors : (T, R), the regressors at each step, with no missing values

        Returns
        -------
        The outcomes, of shape (T, D).

        Examples
        --------
        >>> steep = fh.GLM([[0, 50]], "bernoulli")
        >>> steep.sample([0, 0], np.random.default_rng(0), [[-1], [1]]).ravel()
        array([0, 1])
        """
        states = self._states(states)
        regressors = checked_predictors(predictors, (len(states), self.n_regressors))
        require("predictors", regressors, ~np.isnan(regressors), "a number, not a missing value")
        linear = self.coefficients[..., 0].take(states, 0)
        for slopes, column in zip(self.coefficients.T[1:], regressors.T):
            linear += slopes.T.take(states, 0) * column[:, None]
        means = self._means(linear)
        if self._has_classes:
            return choices(means, np.arange(len(states)), rng)[:, None]
        if self.distribution == "bernoulli":
            return (rng.random(means.shape) < means).astype(np.intp)
        if self.dispersions is not None:
            dispersions = self.dispersions[states]
            means = means * dispersions * rng.standard_gamma(1 / dispersions)
        if self.distribution == "gamma":
            return np.maximum(means, gamma.LEAST)
        return poisson_draws(means, rng, "Check the coefficients and the scale of the regressors")
