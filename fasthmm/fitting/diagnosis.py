"""The warnings about a finished fit."""

import sys
import warnings
from collections.abc import Iterator

import numpy as np

from ..data.checks import Array
from ..kernels.fitting.optimiser import slack
from ..statistics import Statistics
from .collapse import collapsed_counts, flat_directions
from .outcome import Outcome

# An expected count under this fraction of an average sequence's weight is taken to be 0.
_NOTHING = 1e-6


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
    """Issue a `FitWarning` that points at the first caller outside fasthmm."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals["__name__"].startswith("fasthmm."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


def _nothing(counts: Array, n_sequences: int) -> Array:
    """The expected count up to which a count is taken to be 0."""
    return np.add.reduce(counts[..., :1, :], -1) * (_NOTHING / n_sequences)


def never_left(counts: Array, n_sequences: int) -> Array:
    """A mask of the states that occur only at last steps, or not at all.

    `counts` is the `Outcome.counts` of one fit, or a stack of them.
    """
    return np.asarray(counts[..., 2, :] - counts[..., 1, :] <= _nothing(counts, n_sequences))


def _named(chosen: Array) -> str:
    """The states of a mask as text, such as "states 0, 2". At most ten are listed."""
    states = np.flatnonzero(chosen).tolist()
    listed = ", ".join(map(str, states[:10])) + (", ..." if states[10:] else "")
    return f"state{'s' * (len(states) > 1)} {listed}"


def concerns(outcome: Outcome, is_capped: bool) -> Iterator[str]:
    """The text of each warning. `is_capped` says that `max_iter` stopped the fit."""
    history, size = outcome.history, outcome.source.size
    gains = history[1:] - history[:-1]
    if is_capped:
        last = f"; the last one gained {gains[-1]:.3g}" if len(gains) else ""
        yield (
            f"the fit did not converge in max_iter={len(gains)} iterations{last}. Raise "
            "max_iter or tol, or go on with fit.model.fit(x)"
        )
    if not len(gains):
        return
    if (worst := gains.item(gains.argmin())) < 0:
        objective, n_observations = history[-1], outcome.counts[2].sum()
        if -worst > slack(objective, n_observations, 1e-8) + 1e-10 * abs(objective):
            yield (
                f"the objective fell by {-worst:.3g} at iteration {gains.argmin() + 1}: the "
                "update of the emission or of the transitions does not maximise the likelihood, "
                "or the data changed"
            )
    assert size is not None
    if np.count_nonzero(never_left(outcome.counts, size.sequences)):
        yield from _concerns_of_visits(outcome, size.sequences)
    if outcome.statistics:
        yield from _concerns_of_parts(outcome, outcome.statistics, size.sequences)


def _are_unused(counts: Array, n_sequences: int) -> Array:
    return np.asarray(counts[2] <= _nothing(counts, n_sequences))


def _concerns_of_visits(outcome: Outcome, n_sequences: int) -> Iterator[str]:
    """The warnings about states that are unused, or that occur only at last steps."""
    is_unused = _are_unused(outcome.counts, n_sequences)
    if is_unused.any():
        yield f"no data falls to {_named(is_unused)}: fewer states may do"
    is_never_left = never_left(outcome.counts, n_sequences)
    is_last = is_never_left & ~is_unused & outcome.model.transitions._has_free_parameters()
    if not is_last.any() or "transitions" in outcome.m_step.frozen:
        return
    if is_never_left.all():
        yield (
            "every sequence has length 1, so the data says nothing of the transitions. One "
            "sequence has its steps in rows: (T,) or (T, D)"
        )
    else:
        yield (
            f"the data has {_named(is_last)} only at the last step of a sequence, so it says "
            "nothing of the transitions from there"
        )


def _concerns_of_parts(outcome: Outcome, statistics: Statistics, n_sequences: int) -> Iterator[str]:
    """The warnings about the variance floor, and those that the model's parts give."""
    model, m_step = outcome.model, outcome.m_step
    is_used = ~_are_unused(outcome.counts, n_sequences)
    if (
        is_collapsed := (collapsed_counts(model, statistics, outcome.source, m_step) > 0) & is_used
    ).any():
        yield (
            f"the variance floor holds up {_named(is_collapsed)}, or in a family that has none, "
            "the spread there has collapsed. The log-likelihood then says little: look for "
            "repeated values and outliers"
        )
    if flat := flat_directions(model, statistics, m_step):
        yield (
            f"the data does not vary in {flat} direction{'s' * (flat > 1)}, where the variance "
            "floor sets the log-likelihood. Drop columns that are constant or collinear"
        )
    for part, frozen in m_step.frozen_by_part(model).items():
        if part not in m_step.frozen:
            own, counts = model.parts[part], statistics._read_by(part)
            # An entry with a prior cannot diverge, just as a fixed one cannot.
            if frozen.precisions:
                fixed = own._fixed_entries
                held = {name: fixed[name] | (each > 0) for name, each in frozen.precisions.items()}
                own = own._with_fixed(fixed | held)
            yield from own._fit_warnings(counts, m_step.pseudocount, model.headers)
