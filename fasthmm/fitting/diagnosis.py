"""What the user should know about a finished fit."""

from collections.abc import Iterator

import numpy as np

from ..checks import Array
from .em import Climb

_NOTHING = 1e-6  # of an average sequence's weight


class FitWarning(UserWarning):
    """The fit gave a usable model, but maybe not the one that was wanted."""


def _has_free_variances(climb: Climb) -> bool:
    return not {"emission", "covariances"} & climb.rule.frozen


def collapsed(climb: Climb) -> Array:
    """For each state, the number of values whose density only the variance floor bounds."""
    emission = climb.model.emission
    if hasattr(emission, "collapsed") and _has_free_variances(climb):
        return emission.collapsed(climb.statistics.emission)
    return np.zeros(climb.model.n_states)


def _named(chosen: Array) -> str:
    states = np.flatnonzero(chosen).tolist()
    listed = ", ".join(map(str, states[:10])) + (", ..." if states[10:] else "")
    return f"state{'s' * (len(states) > 1)} {listed}"


def concerns(climb: Climb, is_capped: bool) -> Iterator[str]:
    model, statistics, gains = climb.model, climb.statistics, np.diff(climb.history)
    if is_capped:
        last = f"; the last update gained {gains[-1]:.3g}" if len(gains) else ""
        yield (
            f"the fit did not converge in max_iter={climb.n_updates} updates{last}. Raise "
            "max_iter or tol, or go on with fit.model.fit(x)"
        )
    if not len(gains):
        return
    if gains.min() < -climb.slack(1e-8) - 1e-10 * abs(climb.objective):
        yield (
            f"the objective fell by {-gains.min():.3g} at update {gains.argmin() + 1}: the "
            "emission's update does not maximise the likelihood, or the data changed"
        )
    assert climb.source.size is not None
    nothing = _NOTHING * statistics.start.sum() / climb.source.size.sequences
    departures = statistics.transitions.sum(1)
    is_unused = departures + statistics.end <= nothing
    if is_unused.any():
        yield f"no data falls to {_named(is_unused)}: fewer states may do"
    is_last = (departures <= nothing) & ~is_unused & ((model.transitions > 0).sum(1) > 1)
    if is_last.any() and "transitions" not in climb.rule.frozen:
        yield (
            f"the data has {_named(is_last)} only at the last step of a sequence, so it says "
            "nothing of the transitions from there"
            if departures.any()
            else "every sequence has length 1, so the data says nothing of the transitions. One "
            "sequence has its steps in rows: (T,) or (T, D)"
        )
    if (is_collapsed := (collapsed(climb) > 0) & ~is_unused).any():
        yield (
            f"the variance floor holds up {_named(is_collapsed)}, which would collapse otherwise, "
            "so the log-likelihood depends on that floor. Look for repeated values and outliers"
        )
    can_be_flat = hasattr(model.emission, "flat_directions") and _has_free_variances(climb)
    if can_be_flat and (flat := model.emission.flat_directions(statistics.emission)):
        yield (
            f"the data does not vary in {flat} direction{'s' * (flat > 1)}, where the variance "
            "floor sets the log-likelihood. Drop columns that are constant or collinear"
        )
