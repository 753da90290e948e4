"""The M-step, the gradient and the prior of a table of probabilities, from expected counts."""

import numpy as np

from ..data.checks import Array
from ..kernels import distributions


def normalised(
    counts: Array, before: Array, pseudocount: float = 0.0, fixed: Array | None = None
) -> Array:
    """Convert counts to rows of probabilities. A row with no counts keeps its values `before`.

    The `fixed` entries keep their values. By default, they are the zeros of `before`.
    """
    if counts.shape != before.shape:
        raise ValueError(
            f"statistics of shape {counts.shape} cannot update a parameter of shape "
            f"{before.shape}. Compute the statistics with a model of the same shape"
        )
    rows, fixed = counts.astype(np.float64, "C"), before == 0 if fixed is None else fixed
    flat, columns = rows.ravel(), before.shape[-1]
    distributions.normalise.compiled(
        flat, before.ravel(), fixed.ravel(), pseudocount, columns, flat
    )
    return rows


def count_ratios(counts: Array, probabilities: Array) -> Array:
    """Return counts / probabilities, which is the gradient of counts * log(probabilities).

    The result is 0 where a probability is 0, because an impossible event has no counts.
    """
    return np.divide(counts, probabilities, out=np.zeros(counts.shape), where=probabilities > 0)


def log_sum(probabilities: Array) -> float:
    """Return the sum of the logs of the nonzero probabilities (the log prior for pseudocount=1)."""
    return float(distributions.log_sum.compiled(probabilities.ravel()))
