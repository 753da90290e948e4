"""A job in which each lane has a model of its own. See kernels/lanes."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ..data.checks import Array
from ..kernels.driver.job import NO_FLOATS, Chain, Emitter, Job, Links, Program, Spans
from ..kernels.io import observations
from ..kernels.lanes import chains, emissions, layout
from ..kernels.machine.cpu import LANES
from ..kernels.own import matrices
from ..kernels.recursions import backward, forward, guard
from ..kernels.recursions.variants import SCALED, Variant
from . import memory, shortcut, tuning
from .densities import Density
from .programs import addresses
from .stages import Stages

VARIANT = Variant(SCALED, 1, LANES, varying=True)

_BLOCK, _BLOCK_OF_FEW, _FEW = 128, 256, 4  # steps, steps and states
_SEGMENT = 1 << 22  # doubles that are kept for the backward pass
_STEP, _STATE, _LINK = 1.0, 0.6, 0.1  # nanoseconds


def is_worthwhile(n_states: int, per_series: int) -> bool:
    """Whether to give each lane its own model, for series of `per_series` sequences each.

    With more sequences in a series, one model fills the lanes well enough by itself.
    """
    return per_series <= LANES // 4 and n_states <= tuning.MOST_VARYING_STATES


def cost(k: int, densities: Sequence[Density]) -> float:
    """Roughly, the nanoseconds that an observation takes in a full tile."""
    return _STEP + _STATE * k + _LINK * k * k + 2 * sum(density.cost for density in densities)


def _stages(is_plain: bool, is_labelled: bool, is_mixing: bool) -> list[Stages]:
    """Return the four stage lists of `Task.COUNTS`, with a chain and an emission for each lane."""
    advance: Stages = [
        (emissions.fill_own_likelihoods, None),
        *[(observations.apply_labels, None)] * is_labelled,
        *[(observations.shift_likelihoods, None)] * (not is_plain),
        (chains.use_forward_matrices, None),
        (forward.forward, VARIANT),
    ]
    record: Stages = [
        *[(guard.follow_error, VARIANT)] * (not is_mixing),
        (chains.set_scales_aside, None),
        (forward.add_log_scales, VARIANT),
    ]
    close: Stages = [
        (chains.begin_backward, None),
        (guard.check_scales if is_mixing else guard.check_error, VARIANT),
        (forward.close, VARIANT),
        (chains.put_scales_back, VARIANT),
    ]
    retreat: Stages = [
        (matrices.use_backward_matrices, None),
        (backward.backward, VARIANT),
        (chains.count_chains, VARIANT),
        (emissions.count_own_emissions, None),
    ]
    return [advance, record, close, retreat]


def every_stage() -> Iterator[tuple]:
    """Yield every stage that such a job can need, so that all can be compiled beforehand."""
    for flags in product([False, True], repeat=3):
        yield from (stage for stages in _stages(*flags) for stage in stages)


def template(k: int, emitter: Emitter, is_labelled: bool, is_mixing: bool) -> tuple[Array, Job]:
    """Return a job without data or models, laid out in memory, and the `Job` itself.

    The caller must keep the `Job` alive, because the memory points to its arrays.
    """
    advance, record, close, retreat = addresses(*_stages(emitter.is_plain, is_labelled, is_mixing))
    program = Program(advance, record, close, retreat, True, False, not emitter.is_plain, True)

    # The chain has every link and no weights, since the stages bring each lane's own.
    bounds, sources = np.arange(0, k * k + 1, k), np.tile(np.arange(k), k)
    links = Links(bounds.astype(np.uint32), sources.astype(np.uint32), NO_FLOATS)
    chain = Chain(k, k, LANES, False, np.ones(k), np.ones(k), links, links, 0)

    block, segment = _BLOCK_OF_FEW if k <= _FEW else _BLOCK, _SEGMENT // (2 * k * LANES)
    rows = layout.REST * k * k + (LANES + 1) * emissions.rows_of_a_piece(k, block)
    rows += emitter.workspace_rows + block * emitter.scratch_rows
    chain = chain._replace(own_size=rows * LANES)
    job = shortcut.blank_job(chain, emitter, program, Spans(block, segment, segment, 1))
    return shortcut.laid_out(job), job


class Folded(NamedTuple):
    """Sequences with consecutive steps side by side, as the families' kernels take them."""

    features: Array
    places: Array
    """(N, 2): each sequence's first row of `features`, and whether it has missing values."""
    is_refused: Array
    """For each sequence, whether it has a value that the emission cannot produce."""


def fold(emitter: Emitter, values: Array, begins: Array, lengths: Array) -> Folded:
    """Fold the sequences for the stages of kernels/lanes, and check their values."""
    n, rows = len(lengths), -(-lengths // LANES) * emitter.width
    features = memory.aligned(int(rows.sum()) * LANES)
    has_gaps, is_refused = np.zeros(n, bool), np.zeros(n, bool)
    flat = np.ascontiguousarray(values, np.float64).ravel()
    sequences = np.ascontiguousarray(begins), lengths
    emissions.fold(flat, emitter.width, *sequences, emitter.parts, features, has_gaps, is_refused)
    places = np.empty((n, 2), np.intp)
    places[:, 0], places[:, 1] = rows.cumsum() - rows, has_gaps
    return Folded(features, places, is_refused)
