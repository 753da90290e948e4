"""The base class of `Regression` and `GLM`, whose means depend on a linear predictor."""

from typing import Any, Self

from numpy.typing import ArrayLike

from ..data.checks import Array, numbers
from ..parameters.declaration import replaces
from .compiled import Compiled


class LinearPredictor(Compiled):
    """A family with an intercept and a coefficient for each predictor, in each state.

    A predictor is a lagged value or a regressor. It is redundant if it is constant, or is a linear
    combination of other predictors. A subclass defines `_count_redundant`.
    """

    coefficients: Array
    n_redundant: int
    _optional_settings = ("n_redundant",)
    _with_units = ("coefficients",)

    def _count_redundant(self, statistics: Any) -> int | None:
        """Return the number of redundant predictors, or None if the statistics contain no data."""
        raise NotImplementedError

    def _adapted_to(self, statistics: Any) -> Self:
        if replaces(type(self), self._built_in_class, "__init__", "statistics"):
            # Such a subclass may not accept `n_redundant`, or may have statistics of another type.
            return self
        n_redundant = self._count_redundant(statistics)
        if n_redundant in (None, self.n_redundant):
            return self
        return self._from_arguments(self._arguments() | {"n_redundant": n_redundant})

    def _units(self, statistics: Any = None) -> dict[str, Array]:
        if statistics is None:
            return super()._units()
        return {"coefficients": self._split(self._estimate(statistics).units)["coefficients"]}


def checked_coefficients(coefficients: ArrayLike, shapes: str) -> Array:
    """Return the coefficients with three axes, adding the axis of features if it was omitted.

    `shapes` describes the valid shapes, for the error message.
    """
    array = numbers("coefficients", coefficients)
    if array.ndim not in (2, 3) or not array.size:
        raise ValueError(
            f"coefficients has the shape {array.shape}, but it must have the shape {shapes}. "
            "The last axis begins with the intercept, and no axis may be empty"
        )
    return array[:, None] if array.ndim == 2 else array
