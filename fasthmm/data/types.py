"""The types of the public functions' arguments and results.

A result has the form of its input, which a type checker cannot know. So results are typed as
arrays, whose indexing, iteration and arithmetic also fit a list of arrays or a float.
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
"""Where `x` holds sequences end to end, the length of each."""

Labels: TypeAlias = ArrayLike | Sequence[object] | None
"""For each step, laid out like `x`: a state, its name, or -1 or None where it is unknown."""

PerStep: TypeAlias = Array
"""A row for each step: an array, or a list of arrays if `x` was a list."""

PerSequence: TypeAlias = Array
"""A number for each sequence: (N,), or a float if `x` was one sequence."""

Seed: TypeAlias = (
    int | np.integer | Sequence[int] | np.random.SeedSequence | np.random.Generator | None
)
"""What `np.random.default_rng` takes."""


class SparseMatrix(Protocol):
    """A SciPy sparse matrix or array."""

    def tocsr(self) -> object: ...
