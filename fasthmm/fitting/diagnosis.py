"""The warnings about a finished fit."""

import sys
import warnings
from collections.abc import Iterator

import numpy as np

from ..data.checks import Array
from ..emissions.base import checked_log_density
from ..emissions.overrides import inherits_m_step, require_suitable_m_step
from ..kernels.fitting.optimiser import slack
from ..parameters.declaration import descendants
from ..statistics import Statistics
from .collapse import collapsed_counts, flat_directions, sample_of_rows
from .outcome import Outcome

# An expected count below this fraction of the average sequence weight is treated as 0.
_NOTHING = 1e-6
_OF_EXTREMES = 0.01  # the weight of an extreme row, relative to that of a sampled row


class FitWarning(UserWarning):
    """A warning that a fit returned a usable model whose estimates may be unreliable.

    Typical causes are a fit that did not converge, a state that is not used, and a variance that
    has collapsed. The message names the problem and says what to do about it.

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
    """The largest expected count that is treated as 0."""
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
    """Yield the text of each warning. `is_capped` says that `max_iter` stopped the fit.

    The first three words of a text identify its kind, by which `fit_each` groups the warnings.
    """
    history, size = outcome.history, outcome.source.size
    gains = history[1:] - history[:-1]
    if is_capped:
        last = (
            f" The last iteration improved the objective by {gains[-1]:.3g}." if len(gains) else ""
        )
        yield (
            f"the fit did not converge in max_iter={len(gains)} iterations.{last} Increase "
            "max_iter or tol, or continue the fit with fit.model.fit(x)"
        )
    if not len(gains):
        return
    if (worst := gains.item(gains.argmin())) < 0:
        objective, n_observations = history[-1], outcome.counts[2].sum()
        if -worst > slack(objective, n_observations, 1e-8) + 1e-10 * abs(objective):
            yield (
                f"the objective decreased by {-worst:.3g} at iteration {gains.argmin() + 1}. "
                "Check that the `update` method of any user-defined emission or transitions "
                "maximises the likelihood, and that the data did not change during the fit"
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
        yield (
            f"no observations are assigned to {_named(is_unused)}. Try fewer states, or starting "
            "values that are closer to the data"
        )
    is_never_left = never_left(outcome.counts, n_sequences)
    is_last = is_never_left & ~is_unused & outcome.model.transitions._has_free_parameters()
    if not is_last.any() or "transitions" in outcome.m_step.frozen:
        return
    if is_never_left.all():
        yield (
            "every sequence has length 1, so the transition probabilities cannot be estimated. "
            "If the data is a single sequence, pass it with one row for each time step, in the "
            "shape (T,) or (T, D)"
        )
    else:
        yield (
            f"the data visits {_named(is_last)} only at the last step of a sequence, so the "
            "probabilities of the transitions from there cannot be estimated. Try fewer states, "
            "or disregard those probabilities"
        )


def _check_inherited_m_steps(outcome: Outcome) -> None:
    """Raise if the estimates are wrong because a subclass overrides only `log_density`."""
    model, m_step, emission = outcome.model, outcome.m_step, outcome.model.emission
    if "emission" in m_step.frozen or not any(map(inherits_m_step, descendants(emission))):
        return
    sample = sample_of_rows(model, outcome.source)
    weights = sample.posteriors / (sample.posteriors.max() or 1.0)
    # The sample also has the extreme rows, since one fill value can change the estimates.
    extremes = np.flatnonzero(~weights.any(1))
    weights[extremes, checked_log_density(emission, sample.rows).argmax(1)[extremes]] = _OF_EXTREMES
    frozen = m_step.frozen_by_part(model)["emission"]
    require_suitable_m_step(emission, sample.rows, weights, frozen)


def _concerns_of_parts(outcome: Outcome, statistics: Statistics, n_sequences: int) -> Iterator[str]:
    """The warnings about the variance floor, and the warnings of the model's own parts."""
    model, m_step = outcome.model, outcome.m_step
    _check_inherited_m_steps(outcome)
    is_used = ~_are_unused(outcome.counts, n_sequences)
    is_collapsed = is_used & (collapsed_counts(model, statistics, outcome.source, m_step) > 0)
    if is_collapsed.any():
        yield (
            f"the variance has collapsed in {_named(is_collapsed)}: it is almost 0, or has reached "
            "a lower limit such as the variance floor. The log-likelihood of a model with a "
            "degenerate state is not meaningful. Check the data for repeated values and outliers"
        )
    if flat := flat_directions(model, statistics, m_step):
        yield (
            f"the data does not vary in {flat} direction{'s' * (flat > 1)}, so its covariance "
            "matrix is singular and the log-likelihood depends on the lower limit on variances "
            "(the variance floor). Remove columns that are constant or collinear"
        )
    for part, frozen in m_step.frozen_by_part(model).items():
        if part not in m_step.frozen:
            own, counts = model.parts[part], statistics._read_by(part)
            # An entry with a prior cannot diverge, so it is treated as fixed here.
            if frozen.precisions:
                fixed = own._fixed_entries
                held = {name: fixed[name] | (each > 0) for name, each in frozen.precisions.items()}
                own = own._with_fixed(fixed | held)
            yield from own._fit_warnings(counts, m_step.pseudocount, model.headers)
