"""`Emission`, the base class of all families.

Its sections say what a user defines, what a compiled family defines, and what is optional.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from functools import cache, cached_property
from inspect import getattr_static
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, is_table, numbers, require, whole_numbers
from ..data.merging import merged
from ..data.packed import PackedSequences, one_sequence
from ..data.reading import as_packed
from ..data.schema import Alphabet, Schema
from ..engine import Density, Markov, Trellis
from ..parameters import Parametric, WeightedRows, maximised
from ..parameters.declaration import neutral
from ..parameters.maximum import ROUGH_GAIN, stopping_early
from ..parameters.signatures import open_signature
from .inputs import draw_with_predictors, with_predictors
from .marginals import Marginals

Recount = Callable[[tuple[Density, ...]], Array]
"""Sums the same data under the same posteriors again, with other densities.

Those give the same log-densities, but other sums, such as moments about a better centre.
"""

ChildFamily = tuple[type["Emission"], Mapping[str, Any], int | None]
"""A family, its options, and its number of columns if that is known."""

_MOST_CELLS = 1 << 18  # the size limit of the one-hot posteriors that `_along_path` builds


class Emission(Parametric):
    """What each state produces. Subclass it for a family of your own, in plain NumPy.

    Declare `parameters` and define `log_density`. That is enough for inference, fitting, `frozen`,
    AIC, saving and standard errors. Define `statistics` and `update` to fit faster and in bounded
    memory, and `sample` to draw data. `fh.check_family` tests the result.

    Attributes
    ----------
    parameters : a dict with an `fh.Parameter` for each array that a fit learns
    settings : the names of the constructor's other arguments
    n_parameters : how many parameters are free
    n_states, n_features : K and D, which follow from the axes of the parameters. D is otherwise 1
    n_lags, n_regressors : how many earlier observations, and regressors, follow each row of `x`
    takes_symbols : whether an observation is one symbol, so that an array (N, T) is a batch
    alphabets : for each column, the symbols that stand for 0, 1 and so on, or None if it holds
        numbers. It is empty if all do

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

    # What a user defines. Only `log_density` is required.

    def log_density(self, x: Array) -> Array:
        """log P(observation | state).

        Parameters
        ----------
        x : (T, D) floats, with NaN for a missing value, which must count as log 1. With `n_lags`
            and `n_regressors`, each row goes on with the D values of lag 1, of lag 2 and so on,
            and then the regressors

        Returns
        -------
        (T, K)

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
        """What `update` needs to know of some steps. By default, the steps themselves.

        Parameters
        ----------
        x : as for `log_density`
        posteriors : (T, K), the probability of each state, times its sequence's weight

        Returns
        -------
        Anything that merges with `+`, or a dict of such.

        Examples
        --------
        >>> fh.Poisson([1, 9]).statistics([0, 2, 7], [[1, 0], [1, 0], [0, 1]]).totals
        array([[2.],
               [7.]])
        """
        sequences = self._read(x)
        posteriors = self._posteriors(posteriors, len(sequences.values))
        if not self._densities(False):
            return WeightedRows.of(sequences.as_floats(), posteriors)

        def recount(densities: tuple[Density, ...]) -> Array:
            trellis = Trellis(self._trellis.markov, lambda plain: densities)
            return trellis.emission_sums(sequences, posteriors)

        return self._from_sums(recount(self._densities(False)), recount)

    @open_signature
    def update(self, statistics: Any, *, frozen: Collection[str] = ()) -> Self:
        """The M-step. By default it is numerical.

        Parameters
        ----------
        statistics : the sum of some results of `statistics`
        frozen : the names of parameters to leave alone

        Returns
        -------
        The emission that makes the statistics most likely. A state with no data is left as it is.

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
        """Starting values for `fh.fit`. By default, M-steps from uninformative values.

        Parameters
        ----------
        x : a sample of steps, as for `log_density`
        posteriors : (T, K), a guess at their states
        rng : for any random choice. Further keywords are the options of `fh.fit`

        Returns
        -------
        An emission of K states.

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
        for guess in (pooled, blended(posteriors)):
            with stopping_early(ROUGH_GAIN):
                first = first.update(first.statistics(x, guess))
        return first

    @open_signature
    def sample(self, states: Array, rng: np.random.Generator) -> Array:
        """Draw observations.

        Parameters
        ----------
        states : (T,)
        rng : the source of randomness. With `n_lags` or `n_regressors` a third argument follows,
            `predictors`: the rows of `x` without the observation itself

        Returns
        -------
        An observation for each of the states: (T, D), or (T,) for symbols.

        Examples
        --------
        >>> fh.Categorical(np.eye(2)).sample([1, 0, 1], np.random.default_rng(0))
        array([1, 0, 1])
        """
        raise NotImplementedError(f"to be sampled, {type(self).__name__} must define sample")

    def gradient(self, statistics: Any) -> dict[str, Array]:
        """The log-likelihood's partial derivatives, for standard errors.

        Parameters
        ----------
        statistics : those of the data, computed with this same emission

        Returns
        -------
        An array for each parameter, of its shape. Constraints are ignored, and the gradient of a
        covariance matrix is symmetric. For a name that is left out, as all are by default, finite
        differences of the log-likelihood are used.

        Examples
        --------
        >>> counts = fh.Poisson([2])
        >>> counts.gradient(counts.statistics([4, 6], [[1], [1]]))
        {'rates': array([[3.]])}
        """
        return {}

    def marginals(self, x: Array) -> Marginals:
        """The distribution of each column in each state, for predictions and residuals.

        Parameters
        ----------
        x : as for `log_density`. It matters only to a family with lags or regressors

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
            "returns fh.Marginals(a frozen distribution of scipy.stats)"
        )

    # A compiled family has `_densities` and `_from_sums` in place of `log_density` and
    # `statistics`. The base class `Compiled` derives both from the family's kernels.

    def _densities(self, plain: bool) -> tuple[Density, ...]:
        """The densities that the kernels run. It is empty for a family written in NumPy.

        With `plain`, a family of a single density may give probabilities in place of their
        logarithms.
        """
        return ()

    def _from_sums(self, sums: Array, recount: Recount | None = None) -> Any:
        """The statistics, from what the kernels added up."""
        raise NotImplementedError

    @property
    def _is_compiled(self) -> bool:
        """Whether the kernels compute the log-densities and the statistics.

        They do not for a subclass that overrides either method, because its override must be
        called.
        """
        return not replaces(type(self), Emission, "log_density", "statistics")

    # Optional: the columns that it reads, and quicker ways to count and to sample

    @property
    def _n_inputs(self) -> int:
        """The number of columns of `_inputs`."""
        return self.n_features * (1 + self.n_lags) + self.n_regressors

    def _inputs(self, sequences: PackedSequences) -> Array:
        """The rows that `log_density` and the kernels read: one for each step."""
        if self.n_lags or self.n_regressors:
            return with_predictors(sequences, self.n_lags, self.n_regressors)
        return sequences.values

    @property
    def _inputs_key(self) -> Hashable:
        """A key that is equal for emissions that have the same `_inputs`."""
        return self.n_features, self.n_lags, self.n_regressors

    def _is_unscored(self, x: Array) -> Array:
        """Which rows of `_inputs` have nothing to score."""
        return np.asarray(np.isnan(x[:, : self.n_features]).all(1))

    def _factors(self) -> list[tuple[Emission, slice]]:
        """Its independent parts, each with its columns of `_inputs`."""
        return [(self, slice(0, self._n_inputs))]

    def _along_path(self, x: Array, path: Array, weights: Array) -> tuple[float, Any]:
        """For rows of `_inputs` whose states are known: the weighted log-density and statistics."""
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
        """Draw observations along whole paths. `paths` has the states, and any regressors."""
        if self.n_lags or self.n_regressors:
            return draw_with_predictors(self, paths, rng)
        return self.sample(paths.values[:, 0], rng)

    def _sample_after(
        self, paths: PackedSequences, past: Array, rng: np.random.Generator
    ) -> Array | None:
        """Draw along paths that all continue the observations `past`, (T, D)."""
        if not self.n_lags:
            return self._sample_along(paths, rng)
        recent = past[::-1][: self.n_lags]
        if len(recent) < self.n_lags or np.isnan(recent).any():
            raise ValueError(
                f"given must end in {self.n_lags} steps with no missing value, which are the lags "
                "of the next. Cut it after the last such run of steps, and draw the rest too"
            )
        return draw_with_predictors(self, paths, rng, recent.ravel())

    def _linear_form(self) -> tuple[Array, Array] | None:
        """For a linear regression with Gaussian noise, its coefficients and covariance matrices."""
        return None

    def _sample_like(self, paths: PackedSequences, x: Array, rng: np.random.Generator) -> Array:
        """Draw floats (T, D) that stand in for the real observations `x`.

        The sample may copy from `x` what the model does not describe, such as numbers of trials.
        Symbols are given as their numbers.
        """
        return np.asarray(self._sample_along(paths, rng), np.float64).reshape(x.shape)

    def _as_given(self) -> Emission | None:
        """What `model.emission` gives back."""
        return self

    # Optional: what `fh.fit` asks of the class. See requested.py.

    _takes_angles: ClassVar[bool] = False
    """Whether its columns are angles, which the starting values must cluster on the circle."""
    _may_be_scalar: ClassVar[bool] = True
    """Whether an observation could be one number."""

    @classmethod
    def _takes_text(cls) -> bool:
        """Whether its columns may hold text."""
        return False

    @classmethod
    def _child_families(cls, options: Mapping[str, Any], width: int | None) -> list[ChildFamily]:
        """The families that the options name, for a composite that reads `width` columns."""
        return []

    @classmethod
    def _given_alphabets(cls, **options: Any) -> tuple[Alphabet | None, ...]:
        """Each column's alphabet as the options of `fh.fit` name it, or () if they name none."""
        return ()

    @classmethod
    def _initial_for(
        cls, sequences: PackedSequences, posteriors: Array, rng: np.random.Generator, **options: Any
    ) -> Self:
        """`initial`, from the sequences with their regressors and alphabets."""
        x = sequences.as_floats()
        if cls.n_lags or cls.n_regressors:
            x = with_predictors(sequences, cls.n_lags, cls.n_regressors)
            posteriors = np.where(np.isnan(x).all(1, keepdims=True), 0.0, posteriors)
        return cls.initial(x, posteriors, rng, **options)

    def _with_pseudocounts(self, statistics: Any, counts: Mapping[str, Array]) -> Any:
        """The statistics, with these pseudocounts added to the counts of "probs"."""
        return statistics + counts["probs"]

    # Optional: what a fit asks about its result. `Parametric` has the hooks that all parts share.

    def _state_means(self) -> Array | None:
        """The mean of the first column in each state, or None if the parameters do not give it."""
        return None

    def _collapsed(self, statistics: Any) -> Array:
        """For each state, the expected number of values whose spread the variance floor holds up.

        Values in the `_flat_directions` are not counted.

        A user's family has no known floor, so `fitting.collapse` probes its density instead.
        """
        return np.zeros(self.n_states)

    def _flat_directions(self, statistics: Any) -> int:
        """How many real-valued columns are constant, or follow from others, in all the data."""
        return 0

    def _spread_names(self) -> Collection[str]:
        """The parameters that the variance floor acts on: by default, those in a scale's range."""
        return [name for name, own in self.parameters.items() if own.range.is_scale]

    # Checks of arguments, for subclasses to call

    def _check(self) -> dict[str, int]:
        lengths = super()._check()
        if "D" in lengths:
            vars(self)["n_features"] = lengths["D"]
        return lengths

    def _read(self, x: ArrayLike) -> PackedSequences:
        """The argument of `log_density` or `statistics`, as `_inputs`."""
        if not is_table(x) or not self._headers.columns or self.n_lags:
            return as_packed(x, None, Schema(self._n_inputs))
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


def blended(posteriors: Array) -> Array:
    """The posteriors with 1% spread evenly over the states, so that no state can collapse."""
    return 0.99 * posteriors + 0.01 * posteriors.mean(1, keepdims=True)


def replaces(kind: type, base: type, *methods: str) -> bool:
    """Whether `kind`, a subclass of `base`, overrides any of these methods."""
    return _replaces(kind, base, methods)


@cache
def _replaces(kind: type, base: type, methods: tuple[str, ...]) -> bool:
    return any(getattr_static(kind, name) is not getattr_static(base, name) for name in methods)


@np.errstate(all="ignore")
def checked_log_density(emission: Emission, x: Array) -> Array:
    """`emission.log_density(x)`, checked to be an array of numbers of shape (T, K).

    NumPy's warnings are off: -inf is a valid result, and the callers deal with NaN and +inf.
    """
    name = f"{type(emission).__name__}.log_density(x)"
    table = numbers(name, emission.log_density(x))
    if table.shape != (shape := (len(x), emission.n_states)):
        raise ValueError(f"{name} must have the shape {shape}, not {table.shape}")
    return table


def exact_gradient(emission: Emission, statistics: Any) -> dict[str, Array]:
    """`emission.gradient`, or {} if a subclass has changed the density that it was written for."""
    for kind in type(emission).__mro__:
        if "gradient" in vars(kind) or kind is emission._built_in_class:
            break
        if "log_density" in vars(kind) or "statistics" in vars(kind):
            return {}
    return emission.gradient(statistics)


def where_predicted(emission: Emission, x: Array, table: Array) -> Array:
    """The table (T, K), with 0 at the rows of `_inputs` that lack their lags or regressors."""
    if emission.n_lags or emission.n_regressors:
        return np.where(np.isnan(x).all(1, keepdims=True), 0.0, table)
    return table


def unwrapped(factor: Emission) -> Emission:
    """The emission inside any built-in composites of one child, such as `Tied`."""
    while factor._is_built_in and len(factor._children) == 1:
        (factor,) = factor._children
    return factor
