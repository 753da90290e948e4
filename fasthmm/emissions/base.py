"""`Emission`, the base class of all emission families.

The class is divided into the methods that a user defines, the methods that a compiled family
defines, and optional hooks.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, is_table, numbers, require, whole_numbers
from ..data.merging import merged
from ..data.packed import PackedSequences, one_sequence
from ..data.reading import as_packed, read_observations
from ..data.schema import Alphabet, Schema
from ..engine import Density, Markov, Trellis
from ..kernels.fitting.coordinates import POSITIVE, REAL
from ..parameters import Parametric, WeightedRows, maximised
from ..parameters.declaration import neutral, replaces
from ..parameters.maximum import ROUGH_GAIN, stopping_early
from ..parameters.signatures import open_signature
from .inputs import coded_draws, draw_with_predictors, with_predictors
from .marginals import Marginals

Recount = Callable[[tuple[Density, ...]], Array]
"""A function that computes the sums again, from the same data and posteriors but other densities.

The other densities have the same values but accumulate different sums, such as moments about a more
accurate centre.
"""

ChildFamily = tuple[type["Emission"], Mapping[str, Any], int | None]
"""A family, its options, and its number of columns if that is known."""

_MOST_CELLS = 1 << 18  # the most entries in the one-hot posteriors that `_along_path` builds
_OVERFLOWING = 1e100  # The numerical M-step cannot square the slopes of a larger log-density.

E = TypeVar("E", bound="Emission")


class Emission(Parametric):
    """The base class of emission distributions, which give P(observation | state).

    To define your own family in NumPy, subclass it, declare `parameters` and define `log_density`.
    These two are sufficient for inference, fitting, `frozen`, AIC, saving and standard errors.
    Define `statistics` and `update` to fit faster and in bounded memory, and define `sample` to
    simulate data. `fh.check_family` tests a family for common mistakes.

    Attributes
    ----------
    parameters : a dict with an `fh.Parameter` for each array that is estimated
    settings : the names of the constructor's other arguments
    n_parameters : the number of free parameters
    n_states : K, the number of states, which is read from the axes of the parameters
    n_features : D, the number of features (columns) in an observation. It is read from the axes of
        the parameters, and is 1 if none of them has an axis D.
    n_lags, n_regressors : the numbers of previous observations and of regressors on which the
        distribution depends. Those observations and regressors are appended to each row of `x`.
    takes_symbols : whether an observation is a single symbol. If it is, an array of shape (N, T) is
        read as N sequences.
    alphabets : for each column, the symbols that are coded as 0, 1 and so on, or None if the column
        contains numbers. The tuple is empty if all columns contain numbers.

    Examples
    --------
    >>> class Laplace(fh.Emission):
    ...     parameters = {"centres": fh.Parameter("K"), "scales": fh.Parameter("K", "positive")}
    ...
    ...     def log_density(self, x):
    ...         distances = abs(x - self.centres) / self.scales
    ...         return np.where(np.isnan(x), 0.0, -distances - np.log(2 * self.scales))
    >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], Laplace([0, 5], [1, 1]))
    >>> model.viterbi([0.3, -1.0, 5.2, 4.6]).path
    array([0, 0, 1, 1])
    """

    n_features: int = 1
    n_lags: int = 0
    n_regressors: int = 0
    takes_symbols: bool = False
    alphabets: tuple[Alphabet | None, ...] = ()

    if TYPE_CHECKING:  # A type checker cannot see that declared parameters become attributes.

        def __getattr__(self, name: str) -> Array: ...

    # Methods that a user defines. Only `log_density` is required.

    def log_density(self, x: Array) -> Array:
        """Compute log P(observation | state) for each step and each state.

        Parameters
        ----------
        x : (T, D) floats. A missing value is NaN, and must contribute 0 to the log-density. If the
            family has lags or regressors, each row continues with the D values at lag 1, the D
            values at lag 2 and so on, and then the regressors.

        Returns
        -------
        The log-densities, of shape (T, K). An impossible observation has the log-density -inf.

        Examples
        --------
        >>> np.exp(fh.Categorical([[0.9, 0.1], [0.2, 0.8]]).log_density([1, np.nan]))
        array([[0.1, 0.8],
               [1. , 1. ]])
        """
        if not self._densities(False):
            raise NotImplementedError(f"{type(self).__name__} must define log_density(x)")
        return self._trellis.log_densities(self._read(x))

    def statistics(self, x: Array, posteriors: Array) -> Any:
        """Compute the expected sufficient statistics that `update` needs.

        The default implementation keeps copies of the observations and their posteriors.

        Parameters
        ----------
        x : the observations, as for `log_density`
        posteriors : (T, K), the posterior probability of each state at each step, multiplied by the
            weight of the step's sequence

        Returns
        -------
        An object that supports `+`, or a dict of such objects. The statistics of separate parts of
        the data must add up to the statistics of the whole.

        Examples
        --------
        >>> fh.Poisson([1, 9]).statistics([0, 2, 7], [[1, 0], [1, 0], [0, 1]]).totals
        array([[2.],
               [7.]])
        """
        sequences = self._read(x)
        posteriors = self._posteriors(posteriors, len(sequences.values))
        if not self._densities(False):
            return WeightedRows.copy_of(sequences.as_floats(), posteriors)

        def recount(densities: tuple[Density, ...]) -> Array:
            trellis = Trellis(self._trellis.markov, lambda plain: densities)
            return trellis.emission_sums(sequences, posteriors)

        return self._from_sums(recount(self._densities(False)), recount)

    @open_signature
    def update(self, statistics: Any, *, frozen: Collection[str] = ()) -> Self:
        """Perform the M-step, which by default is a numerical maximisation.

        Parameters
        ----------
        statistics : a result of `statistics`, or the sum of several results
        frozen : the names of the parameters that must keep their values

        Returns
        -------
        A new emission that maximises the expected log-likelihood. A state with no data keeps its
        parameters.

        Examples
        --------
        >>> counts = fh.Poisson([1, 9])
        >>> counts.update(counts.statistics([0, 4, 7], [[1, 0], [1, 0], [0, 1]])).rates
        array([[2.],
               [7.]])
        """
        if not isinstance(statistics, WeightedRows):
            raise NotImplementedError(
                f"{type(self).__name__} defines statistics, so it must define update too"
            )
        return maximised(self, checked_log_density, statistics, frozen)

    @classmethod
    @open_signature
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator) -> Self:
        """Compute starting values for `fh.fit`.

        The default implementation takes two M-steps from uninformative parameter values. If the
        log-density overflows there, it starts with the real parameters at the median of the data
        and the positive ones at its standard deviation. An override may take further keyword
        arguments, which the user passes as options of `fh.fit`.

        Parameters
        ----------
        x : a sample of the observations, as for `log_density`
        posteriors : (T, K), a rough estimate of the probability of each state at each step
        rng : the NumPy generator to use for any random choice

        Returns
        -------
        An emission with K states.

        Examples
        --------
        >>> x, guess = np.array([[0.0], [1], [8], [9]]), np.repeat(np.eye(2), 2, axis=0)
        >>> fh.Poisson.initial(x, guess, np.random.default_rng(0)).rates.round()
        array([[1.],
               [6.]])
        """
        width = (x.shape[1] - cls.n_regressors) // (1 + cls.n_lags)
        first = neutral(cls, {"K": posteriors.shape[1], "D": width, "R": cls.n_regressors})
        pooled = np.broadcast_to(posteriors.mean(1, keepdims=True), posteriors.shape)
        with stopping_early(ROUGH_GAIN):
            statistics = first.statistics(x, pooled)
            if not replaces(cls, Emission, "statistics", "update", "_densities"):
                first, table = _without_overflow(first, statistics.pieces[0].values)
                statistics = statistics.with_terms(table, first)
            first = first.update(statistics)
            return first.update(first.statistics(x, blended(posteriors)))

    @open_signature
    def sample(self, states: Array, rng: np.random.Generator) -> Array:
        """Draw an observation from each of the given states.

        A family with lags or regressors takes a third argument, `predictors`. It contains the rows
        of `x` (see `log_density`) without their first D columns.

        Parameters
        ----------
        states : (T,), the state at each step
        rng : a NumPy random generator

        Returns
        -------
        The observations, of shape (T, D), or (T,) for symbols.

        Examples
        --------
        >>> fh.Categorical(np.eye(2)).sample([1, 0, 1], np.random.default_rng(0))
        array([1, 0, 1])
        """
        raise NotImplementedError(
            f"to draw observations, {type(self).__name__} must define sample(states, rng)"
        )

    def gradient(self, statistics: Any) -> dict[str, Array]:
        """Compute the gradient of the log-likelihood, which is used for standard errors.

        Parameters
        ----------
        statistics : the statistics of the data, computed with this emission

        Returns
        -------
        A dict that maps the name of each parameter to its partial derivatives, in an array of the
        parameter's shape. The derivatives ignore constraints, and those of a covariance matrix are
        symmetric. Finite differences of the log-likelihood are used for any parameter that the dict
        omits. The default implementation omits all parameters.

        Examples
        --------
        >>> counts = fh.Poisson([2])
        >>> counts.gradient(counts.statistics([4, 6], [[1], [1]]))
        {'rates': array([[3.]])}
        """
        return {}

    def marginals(self, x: Array) -> Marginals:
        """Return the distribution of each column in each state, for predictions and residuals.

        Parameters
        ----------
        x : the observations, as for `log_density`. A family needs them only if its distribution
            differs between steps, as it does with lags or regressors.

        Returns
        -------
        A `Marginals`, such as `fh.Marginals(scipy.stats.expon(scale=self.means[:, None]))`.

        Examples
        --------
        >>> fh.Gaussian([0, 2], [1, 1]).marginals(np.zeros((1, 1))).cdf(2).round(3)
        array([[0.977],
               [0.5  ]])
        """
        raise NotImplementedError(
            f"for predictions and residuals, {type(self).__name__} must define marginals(x), which "
            "returns fh.Marginals(distribution) for a frozen scipy.stats distribution"
        )

    # A compiled family has `_densities` and `_from_sums` in place of `log_density` and
    # `statistics`. The base class `Compiled` derives both from the family's kernels.

    def _densities(self, plain: bool) -> tuple[Density, ...]:
        """Return the densities that the kernels evaluate, or () for a family written in NumPy.

        If `plain` is true, a family with a single density may give probabilities in place of their
        logarithms.
        """
        return ()

    def _from_sums(self, sums: Array, recount: Recount | None = None) -> Any:
        """Convert the sums that the kernels accumulated into statistics."""
        raise NotImplementedError

    @property
    def _is_compiled(self) -> bool:
        """Whether the kernels compute the log-densities and the statistics.

        This is false for a subclass that overrides `log_density` or `statistics`, because the
        override must be called.
        """
        return not replaces(type(self), Emission, "log_density", "statistics")

    # Optional hooks: the input columns, and faster ways to compute statistics and to sample

    @property
    def _n_inputs(self) -> int:
        """The number of columns of `_inputs`."""
        return self.n_features * (1 + self.n_lags) + self.n_regressors

    def _inputs(self, sequences: PackedSequences) -> Array:
        """Return the table that `log_density` and the kernels read, with a row for each step."""
        if self.n_lags or self.n_regressors:
            return with_predictors(sequences, self.n_lags, self.n_regressors)
        return sequences.values

    @property
    def _inputs_key(self) -> Hashable:
        """A key that is equal for emissions that have the same `_inputs`."""
        return self.n_features, self.n_lags, self.n_regressors

    def _is_unscored(self, x: Array) -> Array:
        """Return a mask of the rows of `_inputs` that contribute nothing to the likelihood."""
        return np.asarray(np.isnan(x[:, : self.n_features]).all(1))

    def _always_distinguishes(self, states: Collection[int]) -> bool:
        """True only if no observation is possible both in these states and in the others."""
        return False

    def _factors(self) -> list[tuple[Emission, slice]]:
        """Return the conditionally independent parts, each with its columns of `_inputs`."""
        return [(self, slice(0, self._n_inputs))]

    def _along_path(self, x: Array, path: Array, weights: Array) -> tuple[float, Any]:
        """Return the weighted log-density and the statistics of rows whose states are known."""
        total, found, size = 0.0, None, max(_MOST_CELLS // self.n_states, 1)
        for at in range(0, len(x), size):
            rows, row_weights = x[at : at + size], weights[at : at + size]
            cells = np.arange(len(rows)), path[at : at + size]
            posteriors = np.zeros((len(rows), self.n_states))
            posteriors[cells] = row_weights
            total += row_weights[row_weights > 0] @ self.log_density(rows)[cells][row_weights > 0]
            statistics = self.statistics(rows, posteriors)
            found = statistics if found is None else merged(found, statistics)
        return total, found

    def _sample_along(self, paths: PackedSequences, rng: np.random.Generator) -> Array | None:
        """Draw observations for whole state paths. `paths` contains the states and regressors."""
        if self.n_lags or self.n_regressors:
            return draw_with_predictors(self, paths, rng)
        return self.sample(paths.values[:, 0], rng)

    def _sample_after(
        self, paths: PackedSequences, past: Array, rng: np.random.Generator
    ) -> Array | None:
        """Draw observations for paths that all continue the observations `past`, (T, D)."""
        if not self.n_lags:
            return self._sample_along(paths, rng)
        recent = past[::-1][: self.n_lags]
        if len(recent) < self.n_lags or np.isnan(recent).any():
            raise ValueError(
                f"the argument `given` must end in {self.n_lags} steps with no missing value, "
                "because they are the lags of the first new step. Remove steps from its end until "
                "this is true, and increase the length of the sample by the number of steps removed"
            )
        return draw_with_predictors(self, paths, rng, recent.ravel())

    def _linear_form(self) -> tuple[Array, Array] | None:
        """Return the coefficients and covariance matrices of a Gaussian regression, or None."""
        return None

    def _sample_like(self, paths: PackedSequences, x: Array, rng: np.random.Generator) -> Array:
        """Draw a simulated replicate of the real observations `x`, as floats (T, D).

        The replicate may copy from `x` anything that the model does not describe, such as the
        numbers of trials. Symbols are returned as their integer codes.
        """
        return coded_draws(self, self._sample_along(paths, rng)).reshape(x.shape)

    def _as_given(self) -> Emission | None:
        """Return the value of `model.emission`."""
        return self

    # Optional hooks that `fh.fit` calls on the class. See requested.py.

    _takes_angles: ClassVar[bool] = False
    """Whether the columns are angles, which must be clustered on the circle for starting values."""
    _may_be_scalar: ClassVar[bool] = True
    """Whether an observation could be one number."""

    @classmethod
    def _takes_text(cls) -> bool:
        """Whether the columns may contain text."""
        return False

    @classmethod
    def _child_families(cls, options: Mapping[str, Any], width: int | None) -> list[ChildFamily]:
        """Return the families that the options name, for a composite with `width` columns."""
        return []

    @classmethod
    def _given_alphabets(cls, **options: Any) -> tuple[Alphabet | None, ...]:
        """Return each column's alphabet from the options of `fh.fit`, or () if none is given."""
        return ()

    @classmethod
    def _initial_for(
        cls, sequences: PackedSequences, posteriors: Array, rng: np.random.Generator, **options: Any
    ) -> Self:
        """Compute starting values as `initial` does, with access to regressors and alphabets."""
        x = sequences.as_floats()
        if cls.n_lags or cls.n_regressors:
            x = with_predictors(sequences, cls.n_lags, cls.n_regressors)
            posteriors = np.where(np.isnan(x).all(1, keepdims=True), 0.0, posteriors)
        return cls.initial(x, posteriors, rng, **options)

    def _with_pseudocounts(self, statistics: Any, counts: Mapping[str, Array]) -> Any:
        """Return the statistics with these pseudocounts added to the counts of "probs"."""
        return statistics + counts["probs"]

    # Optional hooks that describe a fitted emission. `Parametric` has the hooks of all model parts.

    def _uncounted_among(self, states: Array) -> dict[str, Array]:
        """Return `_uncounted_entries` for a model that uses only these states of the emission."""
        is_unused = np.bincount(states, minlength=self.n_states) == 0
        return {
            name: (mask.T | is_unused).T if self.parameters[name].axes[:1] == ("K",) else mask
            for name, mask in self._uncounted_entries().items()
        }

    def _state_means(self) -> Array | None:
        """Return the mean of the first column in each state, or None if it is not known."""
        return None

    def _collapsed(self, statistics: Any) -> Array:
        """Return, for each state, the expected number of values whose variance is at the floor.

        Values in the `_flat_directions` are not counted. A user's family has no known floor, so
        `fitting.collapse` examines its density instead.
        """
        return np.zeros(self.n_states)

    def _flat_directions(self, statistics: Any) -> int:
        """Count the real-valued columns that are constant or collinear in the whole data set."""
        return 0

    def _spread_names(self) -> Collection[str]:
        """Return the names of the parameters to which the variance floor applies.

        By default these are the parameters whose range is that of a scale.
        """
        return [name for name, own in self.parameters.items() if own.range.is_scale]

    # Checks of arguments, for subclasses to call

    def _check(self) -> dict[str, int]:
        lengths = super()._check()
        if "D" in lengths:
            vars(self)["n_features"] = lengths["D"]
        return lengths

    def _read(self, x: ArrayLike) -> PackedSequences:
        """Convert the argument of `log_density` or `statistics` to the form of `_inputs`."""
        if not is_table(x) or not self._headers.columns or self.n_lags:
            schema = Schema(self._n_inputs)
            try:
                return as_packed(x, None, schema)
            except TypeError:
                if any(self.alphabets) and any(read_observations(x, None, schema).alphabets):
                    raise TypeError(
                        "x contains names of symbols, but the methods of an emission take each "
                        "symbol as its position in `symbols`. Pass [symbols.index(name) for name "
                        "in x], or call a method of fh.HMM, which accepts the names"
                    ) from None
                raise
        schema = Schema(self.n_features, alphabets=self.alphabets, **self._headers._asdict())
        by_name = schema._replace(covariates=None, every=None)
        return one_sequence(self._inputs(as_packed(x, None, by_name)))

    def _posteriors(self, posteriors: ArrayLike, n_steps: int) -> Array:
        table = numbers("posteriors", posteriors)
        if table.shape != (shape := (n_steps, self.n_states)):
            raise ValueError(f"posteriors must have the shape {shape}, not {table.shape}")
        require("posteriors", table, (table >= 0) & (table < np.inf), "finite, and 0 or more")
        return table

    def _states(self, states: Any) -> Array:
        states = whole_numbers("states", states)
        require("states", states, states < self.n_states, f"a state in 0..{self.n_states - 1}")
        return states

    @cached_property
    def _trellis(self) -> Trellis:
        return Trellis(Markov(np.ones(self.n_states), np.eye(self.n_states)), self._densities)


@np.errstate(all="ignore")
def _without_overflow(first: E, x: Array) -> tuple[E, Array]:
    """Return `first`, or values on the scale of the data if fewer log-densities overflow there.

    The second result is the table of log-densities.
    """

    def n_overflows(table: Array) -> int:
        return table.size - int(np.count_nonzero(abs(table) < _OVERFLOWING))

    if not n_overflows(table := checked_log_density(first, x)):
        return first, table
    observed, values = np.ma.masked_invalid(x[:, : first.n_features]), {}
    for name, own in first.parameters.items():
        axis, given = 0 if own.axes[-1:] == ("D",) else None, getattr(first, name)
        if own.range.code in (REAL, POSITIVE):
            found = (np.ma.median if own.range.code == REAL else np.ma.std)(observed, axis)
            values[name] = np.full(given.shape, np.ma.filled(found, 1.0)).clip(*own.range.extent)
    with suppress(ValueError):  # The class may reject these values, such as a spread of 0.
        other = checked_log_density(second := first._with_values(values), x)
        if n_overflows(other) < n_overflows(table):
            return second, other
    return first, table


def blended(posteriors: Array) -> Array:
    """Mix the posteriors with 1% of a uniform distribution, so that no state can collapse."""
    return 0.99 * posteriors + 0.01 * posteriors.mean(1, keepdims=True)


@np.errstate(all="ignore")
def checked_log_density(emission: Emission, x: Array) -> Array:
    """Call `emission.log_density(x)`, and check that the result is an array of shape (T, K).

    NumPy's warnings are suppressed, because -inf is a valid result and the callers handle NaN and
    +inf.
    """
    name = f"{type(emission).__name__}.log_density(x)"
    table = numbers(name, emission.log_density(x))
    if table.shape != (shape := (len(x), emission.n_states)):
        raise ValueError(f"{name} must have the shape {shape}, not {table.shape}")
    return table


def exact_gradient(emission: Emission, statistics: Any) -> dict[str, Array]:
    """Call `emission.gradient`, or return {} if it was inherited from a different density."""
    for kind in type(emission).__mro__:
        if "gradient" in vars(kind) or kind is emission._built_in_class:
            break
        if "log_density" in vars(kind) or "statistics" in vars(kind):
            return {}
    return emission.gradient(statistics)


def where_predicted(emission: Emission, x: Array, table: Array) -> Array:
    """Return the table (T, K) with 0 in the rows where `x` lacks a lag or a regressor."""
    if emission.n_lags or emission.n_regressors:
        return np.where(np.isnan(x).all(1, keepdims=True), 0.0, table)
    return table


def unwrapped(factor: Emission) -> Emission:
    """Return the emission inside any built-in composites that have one child, such as `Tied`."""
    while factor._is_built_in and len(factor._children) == 1:
        (factor,) = factor._children
    return factor
