"""The base class of the statistics that are not plain arrays."""

from numbers import Real
from typing import Any, Self


class Scalable:
    """Statistics that a number can multiply from either side. A subclass defines `__rmul__`."""

    __array_ufunc__ = None  # so that `np.float64(2) * statistics` calls `__rmul__`

    def __rmul__(self, factor: float) -> Any:
        raise NotImplementedError

    def __mul__(self, factor: Any) -> Self:
        return self.__rmul__(float(factor)) if isinstance(factor, Real) else NotImplemented
