"""The types of the arguments and results of the public functions.

A result has the form of its input, which a type checker cannot know. Results are therefore typed as
arrays, because the indexing, iteration and arithmetic of an array also cover the uses of a list of
arrays or of a float.
"""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .checks import Array
from .sequences import Sequences
from .sources import Source

Data: TypeAlias = ArrayLike | Sequence[object] | Sequences | Source
"""One sequence, a batch, a list of sequences, a table, a `Sequences` or `Batches`."""

Lengths: TypeAlias = ArrayLike | None
"""The length of each sequence, if `x` contains concatenated sequences."""

Labels: TypeAlias = ArrayLike | Sequence[object] | None
"""The state of each step, laid out like `x`: an index, a name, or -1 or None if unknown."""

PerStep: TypeAlias = Array
"""A row for each step: an array, or a list of arrays if `x` was a list."""

PerSequence: TypeAlias = Array
"""A number for each sequence: (N,), or a float if `x` was one sequence."""

Seed: TypeAlias = (
    int | np.integer | Sequence[int] | np.random.SeedSequence | np.random.Generator | None
)
"""Any seed that `np.random.default_rng` accepts."""


class SparseMatrix(Protocol):
    """A SciPy sparse matrix or array."""

    def tocsr(self) -> object: ...
