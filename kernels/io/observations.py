"""Stages between the data and the trellis: they check observations and call the families."""

from typing import Any

import numpy as np

from ..driver.tile import Tile, copy, fill, refuse
from ..families.protocol import Observed, new_observed
from ..machine.arrays import rest
from ..machine.cpu import LANES
from ..machine.elementary import exp
from ..machine.jit import Callback, inline, kernel
from ..machine.simd import any_lane, floor, load, maximum, minimum, splat, store, where
from ..machine.structs import call
from .reading import read


@inline
def _nearest_valid(part: Any, x: Any, high: float) -> Any:
    x = minimum(maximum(x, part.low), high)
    return floor(x) if part.whole else x


@inline
def is_invalid(part: Any, x: Any, column: int) -> Any:
    """Whether x is neither missing nor a value that this column of the family may hold."""
    if column >= part.width - part.n_predictors:
        return (x == x) & (x - x != 0.0)
    return (x == x) & (x != _nearest_valid(part, x, part.high))


@inline
def _add_magnitudes(tile: Tile, part: Any, row: int) -> None:
    """Add a row's huge positive log-likelihoods, given as data, to the pieces' magnitudes.

    Such a value may cancel a state's very low log alpha. Precision is then lost although alpha's
    peak stays ordinary, so `forward` would not notice.
    """
    for lane in range(LANES):
        x = tile.features[row * LANES + lane]
        if x > part.ordinary:
            tile.magnitude[lane % tile.job.chain.lanes] += x - part.ordinary


@kernel
def _check_step(tile: Tile, part: Any, s: int, row: int) -> None:
    """Examine a step that has missing, huge or invalid values.

    An invalid value stops the job, and is replaced by 0 so that the block can finish safely.
    """
    features = tile.features
    first = load(features, row)
    is_live = load(tile.remaining, 0) > s  # idle lanes hold 0, which may be invalid
    for d in range(row, row + part.width):
        x = load(features, d)
        invalid = is_invalid(part, x, d - row)
        if part.is_required:
            invalid = invalid | (x != x)
        if part.indivisible:
            invalid = invalid | ((x == x) & (first != first)) | ((x != x) & (first == first))
        if any_lane(invalid & is_live):
            refuse(tile)
            store(features, d, splat(0.0))
        elif d < row + part.width - part.n_predictors and any_lane(x > part.ordinary):
            _add_magnitudes(tile, part, d)
    tile.missing = tile.ever_missing = True


@Callback
def read_features(tile: Tile) -> None:
    """Read the block's observations into `tile.features`, and check them against the support."""
    features, width = tile.features, tile.job.emitter.width
    read(tile, tile.job.inputs.values, tile.places, features, width)
    tile.missing, column = False, 0
    for part in tile.job.emitter.parts:
        n_values = part.width - part.n_predictors
        for s in range(tile.depth):
            row = s * width + column
            suspect = splat(0.0) > 0.0
            for d in range(row, row + n_values):
                x = load(features, d)
                suspect = suspect | (x != _nearest_valid(part, x, part.ordinary))
            for d in range(row + n_values, row + part.width):
                x = load(features, d)
                suspect = suspect | (x - x != 0.0)
            if any_lane(suspect):
                _check_step(tile, part, s, row)
        column += part.width


@inline
def _describe(block: Observed, tile: Tile, part: Any, column: int) -> None:
    """Fill in `block` for a call to the family `part`, whose data begins at `column`."""
    job = tile.job
    block.n_states, block.width, block.size = tile.n_visible, part.width, part.size
    block.table = rest(job.emitter.tables, part.table_at)
    block.steps, block.missing = tile.depth, tile.missing
    block.features, block.feature_stride = rest(tile.features, column * LANES), job.emitter.width
    block.stride, block.scratch, block.starts = tile.rows, tile.scratch, tile.starts


@Callback
def fill_likelihoods(tile: Tile) -> None:
    """Compute the block's log-likelihoods, summed over the emission's families.

    If the emitter `is_plain`, its one family gives probabilities instead.
    """
    total, more = tile.folded_likelihoods, tile.part_likelihoods
    k, rows, block, column = tile.n_visible, tile.rows, new_observed(), 0
    for part in tile.job.emitter.parts:
        is_first = column == 0
        _describe(block, tile, part, column)
        block.likelihoods = total if is_first else more
        call(part.fill, block)
        if not is_first:
            for s in range(tile.depth):
                for row in range(s * rows, s * rows + k):
                    store(total, row, load(total, row) + load(more, row))
        column += part.width
    for i in range(tile.job.chain.n_states, rows):
        for s in range(tile.depth):
            store(total, s * rows + i, splat(0.0))


@Callback
def copy_table_rows(tile: Tile) -> None:
    """Give a lone piece its likelihoods from a family whose table has a row for each value.

    The rows already have the layout of the recursions, so they need no folding and unfolding.
    """
    k, rows, missing = tile.n_visible, tile.rows, tile.job.emitter.parts[0].size
    for t in range(tile.steps):
        value = tile.features[t % tile.depth * LANES + t // tile.depth]
        row = rest(
            tile.job.emitter.tables, (int(value) if value < missing else missing) * (k + k % 2)
        )
        copy(row, rest(tile.likelihoods, t * rows), k)
        fill(rest(tile.likelihoods, t * rows + k), rows - k, 0.0)


@Callback
def apply_labels(tile: Tile) -> None:
    """Rule out every other state where the label is known."""
    likelihoods, rows = tile.folded_likelihoods, tile.rows
    impossible = 0.0 if tile.job.emitter.is_plain else -np.inf
    read(tile, tile.job.inputs.labels, tile.places, tile.labels, 1)
    for s in range(tile.depth):
        label = load(tile.labels, s)
        for i in range(tile.n_visible):
            is_other = (label >= 0.0) & (label != i)
            row = s * rows + i
            store(likelihoods, row, where(is_other, impossible, load(likelihoods, row)))


@Callback
def shift_likelihoods(tile: Tile) -> None:
    """Turn log-likelihoods into likelihoods whose largest at each step is one."""
    chain, likelihoods = tile.job.chain, tile.folded_likelihoods
    for s in range(tile.depth):
        first, stop = s * chain.rows, s * chain.rows + tile.n_visible
        shift = splat(-np.inf)
        for row in range(first, stop):
            shift = maximum(load(likelihoods, row), shift)
        shift = where(shift > -np.inf, shift, 0.0)
        store(tile.folded_shifts, s, shift)
        for row in range(first, stop):
            store(likelihoods, row, exp(load(likelihoods, row) - shift))


@Callback
def take_likelihoods(tile: Tile) -> None:
    copy(tile.likelihoods, tile.output, tile.steps * tile.rows * tile.job.chain.lanes)


@Callback
def read_posteriors(tile: Tile) -> None:
    """Read the caller's posteriors into `folded_gamma`, in place of a backward pass."""
    read(tile, tile.job.inputs.posteriors, tile.places, tile.folded_gamma, tile.rows)
    for i in range(tile.job.chain.n_states, tile.rows):
        for s in range(tile.depth):
            store(tile.folded_gamma, s * tile.rows + i, splat(0.0))


@Callback
def count_emissions(tile: Tile) -> None:
    """Add the block's sufficient statistics to each family's sums."""
    block, column = new_observed(), 0
    block.posteriors = tile.folded_gamma
    for part in tile.job.emitter.parts:
        _describe(block, tile, part, column)
        block.sums, block.missing = rest(tile.emission_sums, part.sums_at), tile.ever_missing
        call(part.count, block)
        column += part.width
