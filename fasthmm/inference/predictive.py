"""The predictive distributions of the observations, and the pseudo-residuals."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, count, numbers
from ..data.columns import by_column, names_to_read
from ..data.packed import Form, PackedSequences
from ..data.schema import Names
from ..data.types import PerStep, Seed
from .autoregression import Outlook, outlooks
from .forecasting import predicted_states
from .mixtures import Mixtures
from .model import Model
from .old_predictive import upgraded


def _extended(model: Model, sequences: PackedSequences, steps: int) -> PackedSequences:
    """Append `steps` missing steps to each sequence, if the model can predict that far."""
    emission = model.emission
    is_driven = model.transitions.n_covariates and sequences.covariates is not None
    if is_driven or emission.n_regressors:
        raise ValueError(
            "forecasting with this model requires the covariates, regressors or times of the "
            "future steps. Append those steps to x, with NaN for the observations, and omit "
            "`steps`"
        )
    with_lags = (own for own, _ in emission._factors() if own.n_lags and not own.takes_symbols)
    if steps > 1 and not all(own._linear_form() for own in with_lags):
        raise ValueError(
            "with a family of your own that has lags, the model can forecast only one step ahead. "
            "Pass steps=1, or simulate future sequences with model.sample(lengths, given=x)"
        )
    longer = sequences.extended(steps)
    if model.start.n_covariates and sequences.covariates is not None:
        ends = (sequences.begins + sequences.lengths).repeat(steps)
        longer.covariates = np.insert(sequences.covariates.astype(np.float64), ends, np.nan, 0)
    return longer


class Predictive:
    """The predictive distribution of each observation, given the earlier observations.

    `HMM.predictive` creates it. It describes the marginal distribution of each column. For one
    sequence, every result has the shape (T + steps, D). For several sequences, results have the
    same form as the input.

    Notes
    -----
    Results are NaN at a step whose lagged observations or regressors are missing. However, if a
    sequence ends with missing observations, an autoregression gives multi-step forecasts for them.

    If `x` came from a long table and `steps` is not 0, the rows of the results are grouped by
    sequence, and are not in the order of the table.

    The `mean` of an angle is its circular mean. The other results treat the angle as a number
    within pi of that mean, so a quantile may lie outside [-pi, pi].

    Examples
    --------
    >>> ahead = fh.HMM([1], [[1]], fh.Gaussian([10], [4])).predictive([9.5], steps=1)
    >>> ahead.mean[-1], ahead.variance[-1], ahead.cdf(10)[-1], ahead.quantile(0.025)[-1].round(2)
    (array([10.]), array([4.]), array([0.5]), array([6.08]))
    """

    _names: Names = None
    """The model's column names, which differ from the data's if it was read by position."""

    def __init__(self, model: Model, sequences: PackedSequences, steps: int = 0) -> None:
        if count("steps", steps):
            sequences = _extended(model, sequences, steps)
        self._model, self._names = model, model.headers.columns
        self._sequences, self._shape = sequences, sequences.values.shape
        inputs = model.emission._inputs(sequences).astype(float)
        self._mixtures = Mixtures(model.emission, inputs, predicted_states(model, sequences))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state if "_mixtures" in state else upgraded(state))

    def _table(self, name: str, values: ArrayLike) -> Array:
        """Convert an argument to a table with a row for each step and a column for each feature.

        It may be one number, one for each column, or a table that is laid out like the results.
        """
        (n, width), sequences = self._shape, self._sequences
        values = by_column(name, values, names_to_read(values, self._names, sequences.columns))
        is_flat = not isinstance(values, list | tuple) or np.isscalar(next(iter(values), 0))
        if is_flat and np.shape(values) in ((), (1,), (width,)):
            return np.broadcast_to(numbers(name, values), self._shape).astype(float)
        shape = (width,) if width > 1 else ()
        return (
            sequences.align(name, values, sequences.lengths, shape).reshape(n, width).astype(float)
        )

    @cached_property
    def _outlooks(self) -> list[Outlook]:
        return list(outlooks(self._model, self._sequences))

    def _with_outlooks(
        self, table: Array, of: Callable[[Outlook, Array], Array], given: Array
    ) -> Array:
        """Fill in the forecasts of autoregressions. The first step of each is exact already."""
        for own in self._outlooks:
            table[own.rows, own.columns][1:] = of(own, given[own.rows, own.columns])[1:]
        return table

    @cached_property
    def _mean(self) -> Array:
        means = self._mixtures.in_blocks(Mixtures.mean)
        return self._with_outlooks(means, lambda own, _: own.moments()[0], means)

    @cached_property
    def _variance(self) -> Array:
        variances = self._mixtures.in_blocks(Mixtures.variance)
        return self._with_outlooks(variances, lambda own, _: own.moments()[1], variances)

    @property
    def mean(self) -> PerStep:
        """The expected value of each observation."""
        return self._sequences.per_step(self._mean.copy())

    @property
    def variance(self) -> PerStep:
        """The variance of each observation, including the part due to the uncertain state."""
        return self._sequences.per_step(self._variance.copy())

    def cdf(self, values: ArrayLike) -> PerStep:
        """Evaluate the cumulative distribution function, P(observation <= value).

        Parameters
        ----------
        values : a single number, one number for each column, or one for each step and column. A
            table, a Series or a dict is matched to `x` by column names and by index.

        Returns
        -------
        An array of probabilities, of shape (T + steps, D).

        Examples
        --------
        >>> fh.HMM([1], [[1]], fh.Bernoulli([0.25])).predictive([1, 0]).cdf([1, 0]).ravel()
        array([1.  , 0.75])
        """
        table = self._table("values", values)
        found = self._mixtures.in_blocks(Mixtures.cdf, table)
        return self._sequences.per_step(self._with_outlooks(found, Outlook.cdf, table))

    def quantile(self, q: ArrayLike) -> PerStep:
        """Compute quantiles, for example the limits of a prediction interval.

        The quantile at level q is the smallest value whose `cdf` is at least q.

        Parameters
        ----------
        q : a level strictly between 0 and 1, or a list of levels. An array, a dict or a table may
            instead give one level for each column, or one for each step and column.

        Returns
        -------
        An array of shape (T + steps, D). For several levels, the result has an extra first axis,
        with one entry for each level.

        Examples
        --------
        >>> low, high = fh.HMM([1], [[1]], fh.Poisson([4])).predictive([3]).quantile([0.1, 0.9])
        >>> low, high
        (array([[2.]]), array([[7.]]))
        """
        if not self._holds_several_levels(q):
            return self._quantiles(self._table("q", q))
        each: Any = [self.quantile(level) for level in numbers("q", q).ravel()]
        return each if self._sequences.form is Form.LIST else np.stack(each)

    def _holds_several_levels(self, q: Any) -> bool:
        if isinstance(q, list | tuple):
            return len(q) > 1 and all(map(np.isscalar, q))
        n_rows, width = self._sequences.given_lengths.sum(), self._shape[1]
        is_flat = type(q) is np.ndarray and q.ndim == 1
        return is_flat and len(q) not in (1, width if width > 1 else n_rows)

    def _quantiles(self, levels: Array) -> PerStep:
        if not ((levels > 0) & (levels < 1)).all():
            raise ValueError("q must lie between 0 and 1, such as 0.01 for the 1% quantile")
        found = self._mixtures.in_blocks(Mixtures.quantiles, levels)
        return self._sequences.per_step(self._with_outlooks(found, Outlook.quantiles, levels))

    def _residuals(self, rng: np.random.Generator) -> Array:
        values, uniforms = self._sequences.as_floats(), rng.random(self._shape)
        return self._mixtures.in_blocks(Mixtures.residuals, values, uniforms)


def residuals(model: Model, sequences: PackedSequences, seed: Seed) -> PerStep:
    # A new seed is derived, so that these random numbers are independent of data that was simulated
    # from the user's seed.
    rng = np.random.default_rng(np.random.default_rng(seed).integers(1 << 62))
    return sequences.per_step(Predictive(model, sequences)._residuals(rng))
