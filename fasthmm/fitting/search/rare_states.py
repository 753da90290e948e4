"""Finding the short stretches of steps that would gain most from a state of their own.

The *gain* of a stretch is its log-likelihood under a distribution that is fitted to it alone, minus
its log-likelihood under the model. That distribution is Gaussian for numbers, and categorical for
symbols.
"""

from functools import partial

import numpy as np

from ...data.checks import Array
from ...data.packed import PackedSequences
from ...data.sources import Batch
from ...engine import threads
from ...inference import Model
from ...inference.answers import step_scores
from ...kernels.fitting.guesses import gains_of_numbers, gains_of_symbols
from ...transitions import Start
from .design import Design
from .outliers import bulk
from .windows import window_bounds

_SIZES, _SIZE_IN_WINDOWS = (6, 12, 24, 48), 12  # the steps in a stretch
_MOST_RANKED, _RUN = 200, 8
_NARROWEST = 1 / 60  # The least standard deviation, as a fraction of a state's width.
_MOST_EXAMINED = 4000  # the most steps from which that width is taken
_LEAST_SCORE = -1e100  # This replaces -inf, so that scores can be subtracted.
_MOST_STEPS, _STRETCHES_PER_CALL = 1 << 21, 4096
_TIME_PER_VALUE = 2.0  # nanoseconds


def _least_variance(column: Array) -> float:
    """A floor for the variance in a stretch, or 0 if the column does not vary.

    It is high enough that a run of equal counts, or rounded values, has a probability of at most 1.
    """
    known = column[np.isfinite(column)]
    if len(distinct := np.unique(known)) < 2:
        return 0.0
    # The widest state determines the width of the bulk. The ranges of short runs of values estimate
    # the width of a narrow state.
    ranges = np.ptp(known[: len(known) // _RUN * _RUN].reshape(-1, _RUN), axis=1)
    ranges = np.sort(np.append(3 * ranges[ranges > 0], np.ptp(bulk(known))))
    return (
        max(
            _NARROWEST * ranges[len(ranges) // 10],
            np.diff(distinct).min() / (2 * np.pi * np.e) ** 0.5,
        )
        ** 2
    )


class Gains:
    """Measures gains. The `typical` sequences set the scale of each column."""

    def __init__(self, design: Design, typical: PackedSequences) -> None:
        self._design = design
        some = self._numbers(typical)[:: len(typical.values) // _MOST_EXAMINED + 1]
        with np.errstate(over="ignore", under="ignore"):
            self._floors = np.array([_least_variance(column) for column in some.T])

    def _numbers(self, sequences: PackedSequences) -> Array:
        return np.ascontiguousarray(self._design.features(sequences).values, np.float64)

    def of(self, sequences: PackedSequences, scores: Array, firsts: Array, sizes: Array) -> Array:
        """The gain of each stretch of rows. `scores` are the steps' log-likelihoods."""
        values, gains = self._numbers(sequences).ravel(), np.empty(len(firsts))
        if self._design.takes_symbols:
            gain = partial(gains_of_symbols.compiled, values, scores)
        else:
            gain = partial(gains_of_numbers.compiled, values, self._floors, scores)
        parts = [
            slice(n, n + _STRETCHES_PER_CALL) for n in range(0, len(gains), _STRETCHES_PER_CALL)
        ]
        calls = [partial(gain, firsts[part], sizes[part], gains[part]) for part in parts]
        threads.results_of(calls, _TIME_PER_VALUE * sizes.sum() * (len(self._floors) + 1))
        return gains.round(6)  # Rounding errors, which depend on the units, must not decide a tie.


def _scores(model: Model, sequences: PackedSequences) -> Array:
    """The steps' log-likelihoods under a uniform start, as a window may begin in any state."""
    start = Start(np.full(model.n_states, 1 / model.n_states))
    scores = step_scores(model.replaced(start=start), sequences)
    return np.maximum(scores, _LEAST_SCORE, out=scores)


def _stretches(sequences: PackedSequences, size: int) -> tuple[Array, Array, Array]:
    """Stretches of at most `size` steps that overlap by half: their sequences, rows and sizes."""
    owners, firsts, _ = window_bounds(sequences, size // 2)
    return owners, firsts, np.minimum((sequences.begins + sequences.lengths)[owners] - firsts, size)


def ranked_stretches(model: Model, sequences: PackedSequences, gains: Gains) -> list[slice]:
    """Stretches of several sizes that do not overlap, with the highest gain first."""
    _, firsts, sizes = np.hstack([_stretches(sequences, size) for size in _SIZES])
    own = gains.of(sequences, _scores(model, sequences), firsts, sizes)
    best = np.argpartition(-own, n := min(_MOST_RANKED, len(own) - 1))[: n + 1]
    best = best[np.lexsort((best, -own[best]))]
    is_taken, stretches = bytearray(len(sequences.values)), []
    for first, size in zip(firsts[best].tolist(), sizes[best].tolist()):
        if not any(is_taken[rows := slice(first, first + size)]):
            is_taken[rows] = b"\1" * size
            stretches.append(rows)
    return stretches


def _losses_and_gains(model: Model, gains: Gains, windows: PackedSequences) -> Array:
    """(2, N): minus each window's log-likelihood, and the highest gain of a stretch within it."""
    found, size = [], max(_MOST_STEPS // int(windows.lengths.max(initial=1)), 1)
    for first in range(0, len(windows), size):
        part = windows.part(first, first + size)
        scores, (owners, firsts, sizes) = (
            _scores(model, part),
            _stretches(part, _SIZE_IN_WINDOWS),
        )
        own = gains.of(part, scores, firsts, sizes)
        best = np.maximum.reduceat(own, owners.searchsorted(np.arange(len(part))))
        found.append([-np.add.reduceat(scores, part.begins), best])
    return np.hstack([np.empty((2, 0)), *found])


class Importance:
    """The importance of each window for a sample, which is high if it has an unusual stretch.

    It is also high if the model explains the whole window badly. Both are measured against the
    median and the spread among the `typical` windows.
    """

    def __init__(self, typical: Batch, model: Model, gains: Gains) -> None:
        self.model, self.gains, lengths = model, gains, typical.sequences.lengths
        losses, best = _losses_and_gains(model, gains, typical.sequences)
        self.usual_loss, self.usual_gain = np.median(losses / lengths), np.median(best)
        deviations = np.array([losses - self.usual_loss * lengths, best - self.usual_gain])
        self.units = 2 * np.median(abs(deviations), 1) + [2, 0.5]

    def __call__(self, windows: Batch) -> Array:
        losses, best = _losses_and_gains(self.model, self.gains, windows.sequences)
        excess_loss = (losses - self.usual_loss * windows.sequences.lengths) / self.units[0]
        # Pure noise reaches 2 units. The clipping keeps most of the sample for ordinary windows.
        excess_gain = (best - self.usual_gain) / self.units[1] - 2
        return np.maximum(excess_loss, np.exp(excess_gain.clip(0, 3)))

    def gains_of(self, windows: Batch) -> Array:
        """The highest gain within each window."""
        return _losses_and_gains(self.model, self.gains, windows.sequences)[1]
