"""What the user should know about a finished fit."""

import sys
import warnings
from collections.abc import Iterator

import numpy as np

from ..checks import Array
from .ascent import Ascent
from .collapse import collapsed_counts, has_free_spread
from .unscored import unscored_concerns

NOTHING = 1e-6  # of an average sequence's weight


class FitWarning(UserWarning):
    """The fit gave a usable model, but maybe not the one that was wanted.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = fh.fit([3.0, 3.0, 3.0], 1, fh.Gaussian)
    >>> caught[0].category is fh.FitWarning
    True
    """


def warn(message: str) -> None:
    """A `FitWarning` that points at the user's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals["__name__"].startswith("fasthmm."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


def collapsed(ascent: Ascent) -> Array:
    """For each state, the number of values whose density only the variance floor bounds."""
    model, statistics, _ = ascent.point
    return collapsed_counts(model, statistics, ascent.source, ascent.m_step)


def _named(chosen: Array) -> str:
    states = np.flatnonzero(chosen).tolist()
    listed = ", ".join(map(str, states[:10])) + (", ..." if states[10:] else "")
    return f"state{'s' * (len(states) > 1)} {listed}"


def concerns(ascent: Ascent, is_capped: bool) -> Iterator[str]:
    model, statistics, gains = ascent.point.model, ascent.point.statistics, np.diff(ascent.history)
    if is_capped:
        last = f"; the last update gained {gains[-1]:.3g}" if len(gains) else ""
        yield (
            f"the fit did not converge in max_iter={ascent.n_updates} updates{last}. Raise "
            "max_iter or tol, or go on with fit.model.fit(x)"
        )
    if not len(gains):
        return
    if gains.min() < -ascent.point.slack(1e-8) - 1e-10 * abs(ascent.point.objective):
        yield (
            f"the objective fell by {-gains.min():.3g} at update {gains.argmin() + 1}: the "
            "emission's update does not maximise the likelihood, or the data changed"
        )
    assert ascent.source.size is not None
    nothing = NOTHING * statistics.start.sum() / ascent.source.size.sequences
    departures, is_unused = statistics.visits - statistics.end, statistics.visits <= nothing
    if is_unused.any():
        yield f"no data falls to {_named(is_unused)}: fewer states may do"
    is_last = (departures <= nothing) & ~is_unused & model.transitions.has_choices()
    if is_last.any() and "transitions" not in ascent.m_step.frozen:
        yield (
            f"the data has {_named(is_last)} only at the last step of a sequence, so it says "
            "nothing of the transitions from there"
            if (departures > nothing).any()
            else "every sequence has length 1, so the data says nothing of the transitions. One "
            "sequence has its steps in rows: (T,) or (T, D)"
        )
    if (is_collapsed := (collapsed(ascent) > 0) & ~is_unused).any():
        yield (
            f"the variance floor holds up {_named(is_collapsed)}, or in a family that has none, "
            "the spread there has collapsed. The log-likelihood then says little: look for "
            "repeated values and outliers"
        )
    can_be_flat = has_free_spread(model, ascent.m_step)
    if can_be_flat and (flat := model.emission.flat_directions(statistics.emission)):
        yield (
            f"the data does not vary in {flat} direction{'s' * (flat > 1)}, where the variance "
            "floor sets the log-likelihood. Drop columns that are constant or collinear"
        )
    if "transitions" not in ascent.m_step.frozen:
        yield from model.transitions._concerns(statistics.transitions)
        if not ascent.m_step.pseudocount:
            yield from model.transitions._divergences(statistics.transitions)
    if "emission" not in ascent.m_step.frozen:
        yield from model.emission._concerns(statistics.emission)
    yield from unscored_concerns(model, ascent.source)
