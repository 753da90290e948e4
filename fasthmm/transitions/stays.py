"""The classes that files and pickles of format 2 name. Each builds its current equivalent.

Their `means` are the means of the count, which leave out the first step and the geometric tail.
"""

from typing import Any

from numpy.typing import ArrayLike

from ..parameters import Parametric
from .durations import NegativeBinomialDurations, PoissonDurations


class PoissonStays(Parametric):
    def __new__(cls, jumps: ArrayLike, means: ArrayLike, max_duration: int) -> Any:
        return PoissonDurations._from_count_means(jumps, [means], max_duration)


class NegativeBinomialStays(Parametric):
    def __new__(
        cls, jumps: ArrayLike, means: ArrayLike, sizes: ArrayLike, max_duration: int
    ) -> Any:
        return NegativeBinomialDurations._from_count_means(jumps, [means, sizes], max_duration)
