"""Cutting sequences into windows, and summarising the windows of a source in one pass."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...data.checks import Array
from ...data.packed import Form, PackedSequences
from ...data.schema import Schema
from ...data.sources import Batch, Source
from ...engine import threads

_WINDOW = 256  # steps
# A window's first steps have no lagged values, so a window must be much longer than the lags.
_STEPS_PER_LAG = 8
_MOST_EXTREMES, _EXAMPLES = 256, 4  # windows kept for extreme values; windows kept for each label
_STRETCH = 1 << 14  # steps that stay in cache


def window_length(n_lags: int) -> int:
    return max(_WINDOW, _STEPS_PER_LAG * n_lags)


def window_bounds(sequences: PackedSequences, window: int | None) -> tuple[Array, Array, Array]:
    """For each window of at most `window` steps: its sequence, its first row and its length."""
    window = window or int(sequences.lengths.max(initial=1))
    counts = -(-sequences.lengths // window)
    owners = np.arange(len(sequences)).repeat(counts)
    skipped = (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]) * window
    lengths = np.minimum(sequences.lengths[owners] - skipped, window)
    return owners, sequences.begins[owners] + skipped, lengths


def windows_of(batch: Batch, window: int | None) -> Batch:
    """The same steps as sequences of at most `window` steps, or as whole ones if that is None.

    None of them is empty, and each has its own weight.
    """
    given = batch.sequences
    windows = given.with_values(given.values)
    windows.form, windows.ids = Form.CONCATENATED, None
    owners, windows.begins, windows.lengths = window_bounds(given, window)
    weights = np.ones(len(owners)) if batch.weights is None else batch.weights[owners]
    return Batch(windows, weights, batch.labels)


def extreme_rows(values: Array) -> Array:
    """The first steps that hold each column's least and greatest value."""
    if not len(values):
        return np.empty(0, np.intp)
    if len(values) > _STRETCH:
        firsts = range(0, len(values), _STRETCH)
        calls = [partial(extreme_rows, values[at : at + _STRETCH]) for at in firsts]
        found = threads.results_of(calls, values.size)  # about a nanosecond for each value
        rows = np.concatenate([at + own for at, own in zip(firsts, found)])
        if len(rows) < len(values):
            return rows[extreme_rows(values[rows])]
    columns = np.ascontiguousarray(values.T)
    found = [
        (columns == bound.reduce(columns, 1)[:, None]).argmax(1) for bound in (np.fmax, np.fmin)
    ]
    return np.unique(np.concatenate(found))


def _first_examples(pairs: Array) -> Array:
    """The first few distinct rows (label, window) of each label."""
    keys = np.unique(pairs[:, 0] << 40 | pairs[:, 1])
    labels = keys >> 40
    keys = keys[np.arange(len(keys)) - labels.searchsorted(labels) < _EXAMPLES]
    return np.column_stack([keys >> 40, keys & (1 << 40) - 1])


@dataclass
class Summary:
    """What sampling needs to know about a source. Summaries of consecutive batches merge with `+`.

    Sequences of weight 0 are left out, and their windows are not numbered.
    """

    n_windows: list[int]
    """The number of windows in each batch."""
    n_steps: int
    longest: int
    """The length of the longest sequence."""
    extremes: Array
    """The steps that hold each column's least and greatest value."""
    extreme_windows: Array
    """The window of each of those steps."""
    examples: Array
    """Rows of a label and a window that has it."""

    def __add__(self, other: "Summary") -> "Summary":
        counts, before = self.n_windows + other.n_windows, sum(self.n_windows)
        if not (self.n_steps and other.n_steps):
            return replace(self if self.n_steps else other, n_windows=counts)
        if (width := other.extremes.shape[1]) != self.extremes.shape[1]:
            raise ValueError(
                f"x has a batch with {width} columns after one with {self.extremes.shape[1]}. "
                "Every batch must have the same number of columns"
            )
        values = np.vstack([self.extremes, other.extremes])
        windows = np.append(self.extreme_windows, other.extreme_windows + before)
        rows = extreme_rows(values)
        examples = _first_examples(np.vstack([self.examples, other.examples + [0, before]]))
        n_steps, longest = self.n_steps + other.n_steps, max(self.longest, other.longest)
        return Summary(counts, n_steps, longest, values[rows], windows[rows], examples)

    def rare_windows(self) -> Array:
        return np.append(self.extreme_windows[:_MOST_EXTREMES], self.examples[:, 1])


def _summarise_batch(window: int | None, must_be_finite: bool, index: int, batch: Batch) -> Summary:
    windows = windows_of(batch, window)
    assert windows.weights is not None
    values, labels, lengths = windows.sequences.values, batch.labels, windows.sequences.lengths
    if not windows.weights.all():
        is_used = (windows.weights > 0).repeat(lengths)
        values, labels = values[is_used], None if labels is None else labels[is_used]
        lengths = lengths[windows.weights > 0]
    ends, rows = np.cumsum(lengths), extreme_rows(values)
    if must_be_finite and np.isinf(values[rows]).any():
        x = batch.sequences.values
        expected = "a model cannot be fitted to infinite values. Use NaN for a missing value"
        batch.sequences.require("x", x, ~np.isinf(x), expected)
    examples = np.empty((0, 2), np.intp)
    if labels is not None and not batch.is_labelled:
        known = np.flatnonzero(labels >= 0)
        examples = _first_examples(
            np.column_stack([labels[known], ends.searchsorted(known, "right")])
        )
    extremes = values[rows].astype(np.float64), ends.searchsorted(rows, "right")
    longest = int(batch.sequences.lengths.max(initial=0))
    return Summary([len(lengths)], len(values), longest, *extremes, examples)


def require_enough(n_observations: int, n_states: int) -> None:
    if n_observations < n_states:
        raise ValueError(
            f"n_states is {n_states}, but x has only {n_observations} steps, not counting missing "
            "steps and steps of weight 0. A model cannot have more states than observations"
        )


def summarise(source: Source, schema: Schema, window: int | None, must_be_finite: bool) -> Summary:
    found = source.sum(partial(_summarise_batch, window, must_be_finite), schema)
    require_enough(0 if np.isnan(found.extremes).all() else found.n_steps, schema.n_states)
    return found
