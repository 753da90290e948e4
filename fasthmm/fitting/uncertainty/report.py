"""The public results of `Fit.uncertainty`: `Uncertainty` and `Derived`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...data.checks import Array, numbers
from ...data.limits import require_room
from ...inference import Model
from ...parameters.ranges import Range
from ..printing import aligned, rounded_like
from .delta import DeltaMethod
from .rows import Row

if TYPE_CHECKING:
    from ...model import HMM

_MOST_ROWS = 200


class Estimate(NamedTuple):
    """One parameter's estimate, with what its standard errors are computed from."""

    values: Array
    range: Range
    root: Array
    """A row for each entry. The dot product of two rows is the covariance of their entries."""
    is_on_bound: Array
    is_unidentified: Array

    def errors(self) -> Array:
        errors = np.hypot.reduce(self.root, 1, initial=0.0).reshape(self.values.shape)
        return np.where(self.is_on_bound | self.is_unidentified, np.nan, errors)


class Details(NamedTuple):
    """What the table and the delta method need, beside the estimates."""

    rows: list[Row]
    digits: int
    """The number of significant digits that are printed of a standard error."""
    notes: list[str]
    model: Model
    delta: DeltaMethod
    as_hmm: Callable[[Model], Any]


def _critical_value(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}")
    return NormalDist().inv_cdf((1 + level) / 2)


@dataclass(frozen=True, eq=False)
class Derived:
    """The estimate and standard error of a function of the model's parameters.

    `Uncertainty.of` returns this object.

    Attributes
    ----------
    value : the result of the function for the fitted model
    standard_error : the standard error of each entry of `value`. It is NaN for an entry that is not
        finite, or that depends on parameters that are not identified

    Examples
    --------
    >>> x = [3, 5, 4, 4]
    >>> weekly = fh.fit(x, 1, fh.Poisson).uncertainty(x).of(lambda m: 7 * m.emission.rates.item())
    >>> print(weekly.value.round(3), weekly.standard_error.round(3))
    28.0 7.0
    """

    value: Array
    standard_error: Array

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return the Wald confidence interval, value +/- z * standard_error.

        Parameters
        ----------
        level : the confidence level, between 0 and 1

        Returns
        -------
        A tuple `(low, high)`. Both have the shape of `value`.

        Examples
        --------
        >>> x = [3, 5, 4, 4]
        >>> rate = fh.fit(x, 1, fh.Poisson).uncertainty(x).of(lambda m: m.emission.rates.item())
        >>> np.round(rate.interval(), 2)
        array([2.04, 5.96])
        """
        margin = _critical_value(level) * self.standard_error
        return self.value - margin, self.value + margin


def _label(name: str, index: tuple) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


class Uncertainty:
    """Standard errors and confidence intervals for the parameters of a fit.

    `Fit.uncertainty` returns this object, which prints as a table. The dicts below have a key for
    each parameter: "start", "transitions", "end", and the names of the emission's parameters, such
    as "rates". The rates of part 1 of an `Independent` are called "1.rates". A frozen parameter or
    a structural zero has a standard error of 0.

    Attributes
    ----------
    estimates : a dict of the fitted values of each parameter
    standard_errors : a dict of the standard errors, each in the shape of its parameter
    undetermined : a dict that gives the reason for each standard error that is NaN. The reason is
        "on a boundary" (such as a probability that is estimated as 0) or "not identified". The
        other standard errors treat the undetermined entries as known constants

    Examples
    --------
    >>> x = [[3, 0], [5, 0], [4, 0], [4, 0]]
    >>> fh.fit(x, 1, fh.Poisson).uncertainty(x)
                            estimate  std. error    95% interval
    state 0: column 0 rate     4.000       1.000  2.451 to 6.529
    state 0: column 1 rate         0               on a boundary
    """

    _details: Details | None = None  # Older pickles lack it.

    def __init__(self, estimates: dict[str, Estimate], details: Details) -> None:
        self._estimates, self._details = estimates, details
        self.estimates: dict[str, Array] = {name: own.values for name, own in estimates.items()}
        self.standard_errors: dict[str, Array] = {n: own.errors() for n, own in estimates.items()}
        self.undetermined: dict[str, str] = {}
        for name, own in estimates.items():
            for index in map(tuple, np.argwhere(own.is_on_bound | own.is_unidentified)):
                reason = "on a boundary" if own.is_on_bound[index] else "not identified"
                self.undetermined[_label(name, index)] = reason

    def intervals(self, level: float = 0.95) -> dict[str, tuple[Array, Array]]:
        """Return Wald confidence intervals for all the parameters.

        The interval of a positive parameter is computed on the log scale, and that of a probability
        on the logit scale, so each interval stays within the parameter's range.

        Parameters
        ----------
        level : the confidence level, between 0 and 1

        Returns
        -------
        A dict from each parameter's name to `(low, high)`. Both have the shape of the parameter.

        Examples
        --------
        >>> x = [3, 5, 4, 4]
        >>> np.ravel(fh.fit(x, 1, fh.Poisson).uncertainty(x).intervals(0.9)["rates"]).round(2)
        array([2.65, 6.03])
        """
        z = _critical_value(level)
        return {
            name: own.range.interval(own.values, z * self.standard_errors[name])
            for name, own in self._estimates.items()
        }

    @cached_property
    def covariance(self) -> Array:
        """The covariance matrix of the estimates.

        It has a row and a column for each entry of each parameter, with the arrays of
        `standard_errors` flattened and concatenated in order. An entry whose standard error is NaN
        has NaN in its row and column.
        """
        root = np.vstack([own.root for own in self._estimates.values()])
        require_room(f"the covariance of {len(root):,} entries", 8 * len(root) ** 2)
        is_undetermined = np.isnan(np.concatenate(list(self.standard_errors.values()), None))
        return np.where(is_undetermined | is_undetermined[:, None], np.nan, root @ root.T)

    def of(self, function: Callable[[HMM[Any]], ArrayLike]) -> Derived:
        """Estimate a function of the model, with its standard error by the delta method.

        Parameters
        ----------
        function : a smooth function that takes an `HMM` and returns a number or an array. It is
            called twice for each free parameter, to compute numerical derivatives

        Returns
        -------
        An object with the attributes `value` and `standard_error`, and the method
        `interval(level=0.95)`.

        Examples
        --------
        >>> x = [3, 5, 4, 4]
        >>> found = fh.fit(x, 1, fh.Poisson).uncertainty(x)
        >>> found.of(lambda model: np.log(model.emission.rates)).standard_error.round(3)
        array([[0.25]])
        """
        details = self._required_details()

        def evaluated(model: Model) -> dict[str, Array]:
            return {"": numbers("result", function(details.as_hmm(model))).astype(np.float64)}

        root, is_unidentified = details.delta.of(evaluated)[""]
        value = evaluated(details.model)[""]
        estimate = Estimate(value, Range(), root, ~np.isfinite(value), is_unidentified)
        return Derived(value[()], estimate.errors()[()])

    def _required_details(self) -> Details:
        if self._details is None:
            raise ValueError(
                "this Uncertainty was pickled by an earlier version of fasthmm, which did not "
                "store what this method needs. Call fit.uncertainty(x) again"
            )
        return self._details

    def _rows(self) -> list[Row]:
        if self._details:
            return self._details.rows
        cells = (
            (name, own, n)
            for name, own in self.standard_errors.items()
            for n in np.flatnonzero(own).tolist()
        )
        return [
            Row(_label(name, np.unravel_index(n, own.shape)), name, n) for name, own, n in cells
        ]

    def table(self, level: float = 0.95) -> dict[str, Any]:
        """Return the estimates, standard errors and confidence intervals as a table.

        There is one row for each free parameter, labelled with the names of the states, columns and
        covariates. One probability of each distribution is omitted, because it is determined by the
        others.

        Parameters
        ----------
        level : the confidence level, between 0 and 1

        Returns
        -------
        A dict of the columns "name", "estimate", "standard_error", "low" and "high". You can pass
        it to `pandas.DataFrame`.

        Examples
        --------
        >>> x = [3, 5, 4, 4]
        >>> fh.fit(x, 1, fh.Poisson).uncertainty(x).table()["name"]
        ['state 0: rate']
        """
        rows, intervals = self._rows(), self.intervals(level)
        low, high = ({name: own[side] for name, own in intervals.items()} for side in (0, 1))
        columns = {
            "estimate": self.estimates,
            "standard_error": self.standard_errors,
            "low": low,
            "high": high,
        }
        return {"name": [row.label for row in rows]} | {
            heading: np.array([arrays[row.name].item(row.cell) for row in rows])
            for heading, arrays in columns.items()
        }

    def __repr__(self) -> str:
        lines, rows = [["", "estimate", "std. error", "95% interval"]], self._rows()
        digits, notes = (self._details.digits, self._details.notes) if self._details else (2, [])
        for row, label, value, error, low, high in zip(rows[:_MOST_ROWS], *self.table().values()):
            if 0 < error < np.inf:
                *cells, under, over = rounded_like(error, digits, [value, error, low, high])
                lines.append([label, *cells, f"{under} to {over}"])
                continue
            own = self._estimates[row.name]
            is_on_bound = own.is_on_bound.item(row.cell)
            shown = round(value, 4) if is_on_bound and own.range.has_absorbing_bound else value
            reason = "on a boundary" if is_on_bound else "not identified" if error else "fixed"
            lines.append([label, f"{shown:.4g}", "", reason])
        n_hidden = len(rows) - _MOST_ROWS
        more = [f"{n_hidden:,} more rows are not shown. Call table() for all rows."] * (
            n_hidden > 0
        )
        return "\n".join([aligned(lines), *more, *notes])
