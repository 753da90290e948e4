"""The options of `Trellis.run`, grouped by the part of the engine that reads them."""

from typing import NamedTuple

from ..data.checks import Array
from ..kernels.driver.job import Paths


class Annotations(NamedTuple):
    """Information about the data other than its values."""

    weights: Array | None = None
    """(N,): a factor for each sequence's posteriors and counts."""
    labels: Array | None = None
    """(T,): the state at each step, or -1 where it is unknown."""


class GivenTransitions(NamedTuple):
    """A matrix for each transition, in place of the chain's own. Give at most one of the two."""

    probabilities: Array | None = None
    """(n, K, K)"""
    scores: Array | None = None
    """(n, K, K): log-weights. The kernels subtract each matrix's largest entry from it, and do not
    add that entry back to `Solution.scores`."""


class Continuation(NamedTuple):
    """Alpha at the ends of sequences that go on from one call to the next."""

    alpha_in: Array | None = None
    """(N, K): the `Solution.alpha_out` of the previous call, with a row of NaN to start afresh.

    A transition then leads into every step, the first too. The sequences are left open again, so
    a score is only the gain in the logarithm of alpha's peak. Both alphas have a peak of one, and
    are logarithms unless the chain is mixing."""
    alpha_out: Array | None = None
    """Without `alpha_in`, this flat array gets the last alphas as probabilities. They are as
    precise as filtered probabilities."""


class Outputs(NamedTuple):
    """The caller's arrays for the results."""

    table: Array | None = None
    """It must be C-ordered: of any integers for a path, float64 for pairs, and float32 or float64
    for posteriors and the filter."""
    paths: Paths | None = None
    """For a task that finds several paths of each sequence."""
