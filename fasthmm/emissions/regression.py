"""Real vectors that are Gaussian about a linear function of their lags and of regressors."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..checks import Array, count, numbers, require, require_room
from ..data.packed import PackedSequences, one_sequence
from ..engine import Density
from ..kernels.families import regression
from ..kernels.families.variances import NO_DATA
from ..parameters import Parameter
from ..parameters.whitening import cholesky_in_order, whitening_matrix
from . import exact
from .base import Recount, blended, replaces
from .builtin import by_state, laid_out, typical_weight
from .gaussian.covariances import covariance_kind
from .gaussian.normal import GaussianNoise
from .gaussian.rows import log_peaks, read_precisely
from .gaussian.starting import rough_spread, typical_variances, widened
from .inputs import with_predictors
from .marginals import Marginals, from_scipy
from .moments import Moments
from .residuals import Pivots, Residuals, predictions
from .stepping import add_lags, complete_regressors


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Regression(GaussianNoise):
    """A linear regression for each state, on earlier observations and on regressors.

    A step whose lags or regressors are missing, or lie before its sequence, is not scored.

    Parameters
    ----------
    coefficients : (K, D, 1 + lags D + R): the intercept, lag 1's D values, lag 2's and so on, and
        then the R regressors. With one feature, (K, 1 + lags + R) will do
    covariances, covariance : of the residuals, as for `Gaussian`
    lags : how many earlier observations predict each
    n_redundant : how many lags and regressors were constant, or followed linearly from the others,
        in the data of the latest fit. Their coefficients do not count in `n_parameters`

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
    if TYPE_CHECKING:  # or it would be a field
        _whiteners: Array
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
        array, lags = numbers("coefficients", coefficients), count("lags", lags)
        vars(self).update(
            coefficients=array[:, None] if array.ndim == 2 else array,
            covariances=covariances,
            covariance=covariance,
            lags=lags,
            n_redundant=count("n_redundant", n_redundant),
        )
        lengths = self._check()
        if lengths["P"] < (least := 1 + lags * lengths["D"]):
            raise ValueError(
                f"with {lags} lags of {lengths['D']} features, the last axis of coefficients must "
                f"hold at least {least}: the intercept and each lag's. It has {lengths['P']}"
            )
        if self.n_redundant >= lengths["P"]:
            raise ValueError(
                f"n_redundant must be at most {lengths['P'] - 1}, the number of lagged values and "
                f"regressors, not {n_redundant}"
            )
        vars(self).update(n_lags=lags, n_regressors=lengths["P"] - least)
        require_room("the statistics of this regression", 8 * lengths["K"] * self.n_inputs**2)
        self._derive()

    def _derive(self) -> None:
        whiteners, d = self._kind.whiteners(self.covariances, self._mean_shape), self.n_features
        vars(self)["_whiteners"] = whiteners.reshape(-1, d, d)

    def arguments(self) -> dict[str, Any]:
        arguments = super().arguments()
        if not self.n_redundant:  # the usual case is left out of the repr and of files
            arguments.pop("n_redundant", None)
        return arguments

    def count_free(self, frozen: Collection[str] = ()) -> int:
        n_rows = 0 if "coefficients" in frozen else self.n_states * self.n_features
        return super().count_free(frozen) - n_rows * self.n_redundant

    def _adapted_to(self, statistics: Residuals) -> Self:
        if replaces(type(self), Regression, "__init__", "statistics"):
            return self  # such a subclass may not take n_redundant, or lack the moments
        factor = cholesky_in_order(*statistics.pooled_predictors())
        n_redundant = int(np.count_nonzero(factor.diagonal() == 0))
        if n_redundant == self.n_redundant or not statistics.moments.counts.any():
            return self
        return self.from_arguments(self.arguments() | {"n_redundant": n_redundant})

    @property
    def can_stack(self) -> bool:
        return True

    def with_values(self, values: Mapping[str, Array]) -> Self:
        """In a stack of models, each has its own tied covariance, as a mixture's states do."""
        d, covariances = self.n_features, values.get("covariances", self.covariances)
        is_tied = "K" not in self.parameters["covariances"].axes
        if not (is_tied and self._is_ours and np.size(covariances) > d * d):
            return super().with_values(values)
        coefficients, n = values.get("coefficients", self.coefficients), covariances.size // d**2
        require("coefficients", coefficients, np.isfinite(coefficients), "finite")
        shape = n, len(coefficients) // n, d
        stack = self.with_estimates({})
        vars(stack).update(
            coefficients=coefficients,
            covariances=self._kind.checked(covariances.reshape(n, d, d), shape),
            n_states=len(coefficients),
            _mean_shape=shape,
        )
        stack._derive()
        return stack

    def _sds(self) -> Array:
        return super()._sds().reshape(self.n_states, -1)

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
        """Least squares for each state. `x` is one sequence; `fh.fit` adds its regressors."""
        return cls._fitted(one_sequence(x), posteriors, covariance, lags)

    @classmethod
    def initial_for(
        cls, sequences: PackedSequences, posteriors: Array, rng: np.random.Generator, **options: Any
    ) -> Self:
        if replaces(cls, Regression, "initial"):
            return super().initial_for(sequences, posteriors, rng, **options)
        return cls._fitted(sequences, posteriors, **options)

    @classmethod
    def _fitted(
        cls, sequences: PackedSequences, posteriors: Array, covariance: str = "diag", lags: int = 0
    ) -> Self:
        kind, shape = covariance_kind(covariance), (posteriors.shape[1], sequences.values.shape[1])
        x = _scored_inputs(sequences, count("lags", lags))
        centre, spread, is_constant = rough_spread(x[:, : shape[1]])
        coefficients = np.zeros((*shape, 1 + x.shape[1] - shape[1]))
        coefficients[..., 0] = centre
        guess = cls(coefficients, kind.from_variances(spread, is_constant, shape), covariance, lags)
        weights = blended(posteriors)
        guess = guess.update(guess.statistics(x, weights), frozen=["covariances"])
        statistics = guess.statistics(x, weights)  # now with the digits of the residuals
        moments = guess._noise_moments(statistics)
        spread = np.where(is_constant, spread, np.minimum(spread, typical_variances(moments)))
        typical = kind.from_variances(spread, is_constant, shape)
        _, covariances = widened(moments, moments.means, typical, typical_weight(posteriors))
        return cls(statistics.least_squares[0], covariances, covariance, lags)

    # Densities and statistics

    def _first_pivots(self) -> Pivots:
        return Pivots(np.zeros((self.n_states, self.n_inputs)), self.n_features)

    def _density(self) -> Density:
        return self._describe(self._first_pivots())

    def _describe(self, pivots: Pivots) -> Density:
        (k, d, c), q = self.coefficients.shape, self.n_inputs
        layout = regression.TABLE.sized(K=k, D=d, C=c, Q=q)
        matrices = self._kind.matrices(self.covariances, self._mean_shape).reshape(k, d, d)
        table = layout.pack(
            coefficients=self.coefficients,
            covariances=matrices,
            whiteners=self._whiteners,
            peaks=log_peaks(self._whiteners),
            pivots=pivots.pivots,
        )
        return laid_out(
            (regression.fill, regression.count),
            table,
            (layout, pivots.sums),
            width=q,
            cost=0.02 * k * (4 + d * (c + d)),
            size=d,
            scratch_rows=q + 3,
            workspace_rows=d * (d + 3),
            exact=partial(exact.regression, self.coefficients, matrices),
        )

    def from_sums(self, sums: Array, recount: Recount | None = None) -> Residuals:
        found = read_precisely(self._first_pivots(), sums, recount, self._describe)
        moments = Moments("full", found.counts, found.means, found.scatter)
        return Residuals(self.coefficients, moments, np.asarray(found.guessed))

    def _about_fit(self, statistics: Residuals, coefficients: Array, scatter: Array) -> Moments:
        """The residuals' scatter, as if it were about each state's mean prediction."""
        d, joint, shape = self.n_features, statistics.moments, self._mean_shape
        means = predictions(coefficients, joint.means[:, d:]).reshape(shape)
        scatter, guessed = (
            self._kind.scatter_of(own.reshape(*shape, d)) for own in (scatter, statistics.guessed)
        )
        return Moments(self.covariance, joint.counts[:, :d].reshape(shape), means, scatter, guessed)

    def _noise_moments(self, statistics: Residuals) -> Moments:
        return self._about_fit(statistics, *statistics.least_squares)

    def _own_moments(self, statistics: Residuals) -> Moments:
        scatter = statistics.about(self.coefficients).products()[..., : self.n_features]
        return self._about_fit(statistics, self.coefficients, scatter)

    def update(
        self, statistics: Residuals, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        if (shape := statistics.coefficients.shape) != self.coefficients.shape:
            raise ValueError(
                f"statistics are of another model: they have {shape} coefficients, not "
                f"{self.coefficients.shape}"
            )
        values = {}
        if "coefficients" not in frozen:
            has_data = statistics.moments.counts[:, :1, None] > NO_DATA
            values["coefficients"] = np.where(
                has_data, statistics.least_squares[0], self.coefficients
            )
        if "covariances" not in frozen:
            moments = self._noise_moments(statistics) if values else self._own_moments(statistics)
            scatter, counts = self._kind.shared(moments.scatter, moments.counts)
            held = self._kind.estimated(scatter, counts, self.covariances, moments)
            values["covariances"] = held.values
        return self.with_estimates(values)

    def gradient(self, statistics: Residuals) -> dict[str, Array]:
        d, own = self.n_features, statistics.about(self.coefficients)
        totals = (own.moments.counts * own.moments.means)[:, :d, None]
        pulls = np.concatenate([totals, own.products()[..., d:]], axis=2)
        moments = self._own_moments(own)
        scatter, counts = self._kind.shared(moments.scatter, moments.counts)
        return {
            "coefficients": self._whiteners.swapaxes(1, 2) @ self._whiteners @ pulls,
            "covariances": self._kind.gradient(scatter, counts, self.covariances),
        }

    def is_delicate(self, statistics: Residuals) -> Array:
        moments = self._noise_moments(statistics)
        observed = moments.scatter - 1.001 * moments.guessed  # with a margin
        may_floor = self._may_floor(replace(moments, scatter=observed))
        may_be_redundant = statistics.is_nearly_collinear() | bool(self.n_redundant)
        return may_floor | may_be_redundant | by_state(statistics.need_pivots())

    def parameter_units(self) -> dict[str, Array]:
        """The model does not know its regressors' sizes, and takes them to be 1."""
        sds = self._sds()
        sizes = np.ones((self.n_states, self.coefficients.shape[2]))
        sizes[:, 1 : 1 + self.lags * self.n_features] = np.tile(sds, self.lags)
        return {"coefficients": sds[..., None] / sizes[:, None]}

    def units_given(self, statistics: Residuals) -> dict[str, Array]:
        sizes = np.column_stack([np.ones(self.n_states), statistics.predictor_sizes()])
        return {"coefficients": self._sds()[..., None] / np.where(sizes, sizes, 1)[:, None]}

    def _whitening(self, statistics: Residuals) -> dict[str, Array]:
        return {"coefficients": whitening_matrix(*statistics.pooled_predictors())}

    def state_means(self) -> Array | None:
        return self.coefficients[:, 0, 0] if self.coefficients.shape[2] == 1 else None

    def marginals(self, x: Array) -> Marginals:
        predictors = self._read(x).as_floats()[:, self.n_features :]
        means = self.coefficients[..., 0] + np.tensordot(
            predictors, self.coefficients[..., 1:], (1, 2)
        )
        return from_scipy("norm", means, self._sds())

    # Sampling

    def _drawn(self, states: Array, predictors: Array, rng: np.random.Generator) -> Array:
        """With the terms of only the last few predictors, which are given."""
        x = self._noise(states, rng) + self.coefficients[..., 0].take(states, 0)
        for slopes, column in zip(self.coefficients.T[::-1], predictors.T[::-1]):
            x += slopes.T.take(states, 0) * column[:, None]
        return x

    def sample(
        self, states: ArrayLike, rng: np.random.Generator, predictors: ArrayLike | None = None
    ) -> Array:
        """`predictors` has each step's lags and regressors, in the order of the coefficients."""
        states = self._states(states)
        shape = len(states), self.coefficients.shape[2] - 1
        given = (
            np.empty((len(states), 0)) if predictors is None else numbers("predictors", predictors)
        )
        if given.shape != shape:
            raise ValueError(
                f"predictors must have the shape {shape}, not {given.shape}. For whole sequences, "
                "use model.sample"
            )
        return self._drawn(states, given, rng)

    def sample_along(self, paths: PackedSequences, rng: np.random.Generator) -> Array | None:
        """Before a sequence, the values lie where its first state would keep them."""
        if replaces(type(self), Regression, "sample"):
            return super().sample_along(paths, rng)
        return self._along(paths, None, rng)

    def sample_like(self, paths: PackedSequences, x: Array, rng: np.random.Generator) -> Array:
        if replaces(type(self), Regression, "sample"):
            return super().sample_like(paths, x, rng)
        return self._along(paths, x, rng)

    def _along(self, paths: PackedSequences, real: Array | None, rng: np.random.Generator) -> Array:
        states = self._states(paths.values[:, 0])
        regressors = complete_regressors(paths, self.n_regressors)
        x = self._drawn(states, regressors, rng)
        if self.lags and len(x):
            add_lags(x, self.coefficients, self.lags, paths, regressors, real)
        return x


def _scored_inputs(sequences: PackedSequences, lags: int) -> Array:
    """The rows of a regression on all the sequences' regressors. Some must be scored."""
    n_regressors = 0 if sequences.regressors is None else sequences.regressors.shape[1]
    if lags < sequences.lengths.max(initial=0):
        x = with_predictors(sequences, lags, n_regressors)
        if not np.isnan(x[:, : sequences.values.shape[1]]).all():
            return x
    raise ValueError(
        f"no step of x has a value with all of its {lags} lags and {n_regressors} regressors. "
        "Take fewer lags, or leave out the regressors that are missing"
    )
