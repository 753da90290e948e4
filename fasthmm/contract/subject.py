"""The family under test with its data, and the helpers that all the checks share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..data.checks import Array, read_only
from ..emissions import Emission
from ..emissions.base import blended, checked_log_density
from ..parameters.declaration import replaces

_MOST_ROWS = 1000
MOST_PROBES = 20  # the most columns, or entries of one parameter, that a check tries


def fail(emission: Emission, problem: str, cause: Exception | None = None) -> NoReturn:
    raise ValueError(type(emission).__name__ + problem) from cause


def is_close(a: Array, b: Array, tolerance: float = 1e-9) -> bool:
    return bool(np.allclose(a, b, tolerance, tolerance, equal_nan=True))


def expected_log_density(table: Array, weights: Array) -> float:
    """The expected log-density, which the M-step maximises."""
    return float(table[weights > 0] @ weights[weights > 0])


def log_density_without(emission: Emission, x: Array, columns: Array) -> Array | None:
    """Return the log-densities with some columns missing, or None if the family rejects that."""
    x = x.copy()
    x[:, np.flatnonzero(columns)] = np.nan
    try:
        return checked_log_density(emission, x)
    except ValueError:
        return None


class Subject:
    """A family that is not composed of other families, with the data on which it is tested.

    The methods call the family, and report any failure in an error that names the family.
    """

    def __init__(self, emission: Emission, rows: Array) -> None:
        self.emission, self.rng = emission, np.random.default_rng(0)
        rows = rows[~emission._is_unscored(rows)]
        if len(rows) < 2:
            raise ValueError(f"x must have two or more steps with observations, not {len(rows)}")
        self.x = read_only(rows[np.sort(self.rng.permutation(len(rows))[:_MOST_ROWS])])

    def fail(self, problem: str, cause: Exception | None = None) -> NoReturn:
        fail(self.emission, problem, cause)

    def defines(self, *methods: str) -> bool:
        """Whether the family overrides any of these methods of `Emission`."""
        return replaces(type(self.emission), Emission, *methods)

    def attempt(self, what: str, call: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """Call a function, and convert any exception to an error that names the call as `what`."""
        try:
            return call(*arguments, **named)
        except Exception as error:
            self.fail(f".{what} raised {type(error).__name__}: {error}", error)

    def table(self, emission: Emission, x: Array, given: str = "") -> Array:
        """The log-densities, (T, K). `given` describes `x` in the message, if the call fails."""
        view = read_only(x.view())
        return np.array(self.attempt(f"log_density{given}", checked_log_density, emission, view))

    def statistics(self, x: Array, weights: Array) -> Any:
        return self.attempt("statistics", self.emission.statistics, x, weights)

    def updated(self, emission: Emission, statistics: Any, **options: Any) -> Emission:
        other = self.attempt("update", emission.update, statistics, **options)
        if not isinstance(other, Emission) or other.n_states != emission.n_states:
            self.fail(f".update must return an emission of {emission.n_states} states, not {other}")
        return other

    def refitted(self, emission: Emission, x: Array, weights: Array) -> Emission:
        return self.updated(emission, self.attempt("statistics", emission.statistics, x, weights))

    def posteriors(self) -> Array:
        """Return test weights, (T, K), that roughly follow the densities and do not sum to 1.

        Every state has a positive weight on every row that it can produce.
        """
        table = self.table(self.emission, self.x)
        shares = np.exp(table - table.max(1, keepdims=True))
        shares = blended(shares / shares.sum(1, keepdims=True)) * (table > -np.inf)
        return read_only(shares * self.rng.uniform(0.5, 1.5, (len(table), 1)))

    @property
    def can_be_fitted(self) -> bool:
        return self.emission._is_declared or self.defines("update")
