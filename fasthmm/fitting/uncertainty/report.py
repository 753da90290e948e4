"""Standard errors as the user reads them."""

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
    """The significant digits of a standard error, to which its estimate is right too."""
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
    """The estimate of a function of a model, from `Uncertainty.of`.

    Attributes
    ----------
    value : the function's result for the fitted model
    standard_error : of each entry; NaN if it depends on parameters that are not identified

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
        """The Wald interval, which is symmetric about the value.

        Parameters
        ----------
        level : the confidence level

        Returns
        -------
        `(low, high)`, each shaped like the value.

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
    """The standard errors and intervals of a fit's parameters. It prints as a table.

    Names are "start", "transitions", "end" and the family's, such as "rates"; part 1 of an
    `Independent` has "1.rates". What was frozen or fixed has a standard error of 0.

    Attributes
    ----------
    estimates, standard_errors : by name, each shaped like the parameter
    undetermined : for each entry whose standard error is NaN, the reason: "on a boundary" or "not
        identified". Every other standard error is computed with these held at their estimates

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
        """Wald intervals: on the log scale for what is positive, and the logit for probabilities.

        Parameters
        ----------
        level : the confidence level

        Returns
        -------
        By name, `(low, high)`, each shaped like the parameter.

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
        """The covariance matrix of all entries, flattened in the order of `standard_errors`.

        An entry whose standard error is NaN has NaN in its row and column.
        """
        root = np.vstack([own.root for own in self._estimates.values()])
        require_room(f"the covariance of {len(root):,} entries", 8 * len(root) ** 2)
        is_undetermined = np.isnan(np.concatenate(list(self.standard_errors.values()), None))
        return np.where(is_undetermined | is_undetermined[:, None], np.nan, root @ root.T)

    def of(self, function: Callable[[HMM[Any]], ArrayLike]) -> Derived:
        """The estimate and standard error of any function of the model, by the delta method.

        Parameters
        ----------
        function : takes an `HMM`, and returns a number or an array. It is called twice for each
            free parameter, and must be smooth

        Returns
        -------
        An object with `value`, `standard_error` and `interval(level=0.95)`.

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
            raise ValueError("an earlier version pickled this: call fit.uncertainty(x) again")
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
        """A row for each free parameter, in the names of the states, columns and covariates.

        One probability of each distribution follows from the others, and is left out.

        Parameters
        ----------
        level : the confidence level

        Returns
        -------
        A dict of the columns "name", "estimate", "standard_error", "low" and "high", which
        `pandas.DataFrame` takes.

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
