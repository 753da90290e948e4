"""Standard errors as the user reads them."""

from __future__ import annotations

from functools import cached_property
from itertools import islice
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ...data.checks import Array
from ...data.limits import require_room
from ...parameters.ranges import Range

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


def _label(name: str, index: tuple[int, ...]) -> str:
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
                       estimate  std. error  95% interval
    start[0]                  1           0  fixed
    transitions[0, 0]         1           0  fixed
    rates[0, 0]               4           1  2.451 to 6.529
    rates[0, 1]               0         nan  on a boundary
    """

    def __init__(self, estimates: dict[str, Estimate]) -> None:
        self._estimates = estimates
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
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}")
        z = NormalDist().inv_cdf((1 + level) / 2)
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

    def __repr__(self) -> str:
        intervals, rows = self.intervals(), [("", "estimate", "std. error", "95% interval")]
        entries = ((n, i) for n, values in self.estimates.items() for i in np.ndindex(values.shape))
        for name, index in islice(entries, _MOST_ROWS):
            label, error = _label(name, index), self.standard_errors[name][index]
            low, high = (bound[index] for bound in intervals[name])
            note = self.undetermined.get(label, f"{low:.4g} to {high:.4g}" if error else "fixed")
            rows.append((label, f"{self.estimates[name][index]:.5g}", f"{error:.4g}", note))
        a, b, c = (max(len(row[n]) for row in rows) for n in range(3))
        lines = [f"{row[0]:<{a}}  {row[1]:>{b}}  {row[2]:>{c}}  {row[3]}" for row in rows]
        return "\n".join(lines + ["..."] * (next(entries, None) is not None))
