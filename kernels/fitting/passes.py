"""The compiled driver's E-steps. Both kernels hand packed models to the engine's own sweep.

`in_turn` runs one model on any of the engine's routes. `side_by_side` gives each lane a model of
its own, which is several times quicker for many models on a few short sequences each.
"""

# Kernels may set the fields of a named tuple.
# mypy: disable-error-code="misc"

import numpy as np

from ..driver.counts import offsets as engine_offsets
from ..driver.job import N_SIGNALS, Launch
from ..driver.launch import new_launch, open_small, run_share, use_weights
from ..driver.tile import copy, fill
from ..lanes.layout import FIRST_ROW, HAS_GAPS, MODEL, N_PLACES, offsets
from ..machine.arrays import Floats, Indices, array_at, part_of, rest, zeroed
from ..machine.cpu import LANES
from ..machine.jit import Callback, inline, kernel
from ..recursions.guard import COARSE, MIXING
from ..transitions.links import pick, scatter
from .loop import ModelBatch

MOST_ROUTES = 3
PLAN_HEAD = MOST_ROUTES + 1
"""For `in_turn`, a series' plan is the routes to try, padded with -1; the longest warm-up; and then
its sequences, numbered within the series, longest first."""

_ALL_PLACES = N_PLACES * LANES


@kernel
def _job_number(batch: ModelBatch, m: int, route: int) -> int:
    """The number of the job that runs model m of the batch on this route.

    Each route has two jobs. The odd one has the guard that tracks the underflow error, which a
    chain needs if it has a transition under MIXING.
    """
    k = batch.model.n_states
    for weight in part_of(batch.packed, m * len(batch.model.blank) + offsets(k)[1], k * k):
        if weight < MIXING:
            return 2 * route + 1
    return 2 * route


@kernel
def _open(batch: ModelBatch, launch: Launch, number: int) -> bool:
    """Begin a launch with a copy of this job. Returns False if Python must first prepare it."""
    address = batch.passes.jobs[2 * number]
    if not address:
        batch.missing_job = number
        return False
    open_small(launch, address, batch.arena, launch.signals)
    launch.job.inputs = batch.series.inputs
    for signal in range(N_SIGNALS):
        launch.signals[signal] = 0
    return True


@kernel
def _sweep(batch: ModelBatch, launch: Launch) -> bool:
    """Clear the pieces' results and run them. Returns whether the status is 0."""
    results = launch.job.results
    for piece in launch.job.shares.order:
        results.scores[piece] = results.magnitudes[piece] = 0.0
        results.underflowed[piece] = False
    status = run_share(batch.passes.work, launch)
    batch.arena_size = max(status, 0)
    return not status


@kernel
def _take_score(batch: ModelBatch, m: int, launch: Launch, piece: int, weight: float) -> None:
    """Add a piece's weighted log-likelihood to model m's, and note if it may be inexact."""
    results = launch.job.results
    batch.log_likelihoods[m] += weight * results.scores[piece]
    batch.needs_python[m] |= results.underflowed[piece] or results.magnitudes[piece] > COARSE


@inline
def _weight(batch: ModelBatch, sequence: int) -> float:
    return batch.series.weights[sequence] if batch.series.is_weighted else 1.0


@inline
def _load_series(batch: ModelBatch, launch: Launch, room: Floats) -> float:
    """Give the job the series of the batch's only model.

    The sequences' weights are divided by the largest weight. The function returns that weight,
    since the counts must be multiplied by it afterwards.
    """
    series, pieces, results = batch.series, launch.job.pieces, launch.job.results
    n, first = series.per_series, batch.series_of[0] * series.per_series
    order = rest(batch.passes.plans, batch.series_of[0] * (PLAN_HEAD + n) + PLAN_HEAD)
    pieces.begins, pieces.lengths = (
        part_of(series.begins, first, n),
        part_of(series.lengths, first, n),
    )
    pieces.is_weighted, pieces.weights = series.is_weighted, part_of(room, 0, n)
    results.scores, results.magnitudes = part_of(room, n, n), part_of(room, 2 * n, n)
    results.underflowed = array_at(rest(room, 3 * n).ctypes.data, n, np.bool_)
    unit, n_used = 0.0, 0
    for piece in range(n):
        unit, n_used = (
            max(unit, _weight(batch, first + piece)),
            n_used + (pieces.lengths[piece] > 0),
        )
    for piece in range(n):  # The guard's bounds hold for weights up to 1.
        pieces.weights[piece] = _weight(batch, first + piece) / unit
    launch.job.shares.order = part_of(order, 0, n_used)
    launch.job.shares.counts = rest(room, 4 * n)
    return unit


@inline
def _take_counts(batch: ModelBatch, launch: Launch, cells: Indices, unit: float) -> None:
    """Copy the engine's counts, times `unit`, into the layout of a compiled model's sums."""
    chain, counts, sums = launch.job.chain, launch.job.shares.counts, batch.sums
    k, (ends_at, matrix_at, emission_at) = chain.n_states, offsets(chain.n_states)
    ends, links, emission = engine_offsets(chain.rows, chain.n_sums)
    copy(counts, sums, k)
    copy(rest(counts, ends), rest(sums, ends_at), k)
    fill(rest(sums, matrix_at), k * k, 0.0)
    into = part_of(cells, chain.rows + k, len(chain.into.weights))
    scatter(rest(counts, links), into, part_of(sums, 0, emission_at))
    copy(rest(counts, emission), rest(sums, emission_at), len(sums) - emission_at)
    for cell in range(len(sums) if unit != 1 else 0):
        sums[cell] *= unit


@Callback
def in_turn(batch: ModelBatch) -> None:
    """Run the E-step of a batch of one model, on the first of its series' routes that succeeds."""
    launch, number, jobs = new_launch(), batch.series_of[0], batch.passes.jobs
    launch.signals, is_solved = zeroed(N_SIGNALS, np.intp), zeroed(1, np.bool_)
    plan = rest(batch.passes.plans, number * (PLAN_HEAD + batch.series.per_series))
    batch.needs_python[0] = True
    for attempt in range(MOST_ROUTES if number >= 0 else 0):
        job_number = _job_number(batch, 0, plan[attempt])
        if plan[attempt] < 0 or not _open(batch, launch, job_number):
            return
        job, chain = launch.job, launch.job.chain
        n_weights = chain.rows + chain.n_states + len(chain.into.weights) + len(chain.back.weights)
        cells = array_at(jobs[2 * job_number + 1], n_weights, np.uint32)
        tables_at = offsets(chain.n_states)[2]
        pick(part_of(batch.packed, 0, tables_at), cells, 0.0, batch.scratch)
        use_weights(job, batch.scratch)
        job.emitter.tables = rest(batch.packed, tables_at)
        unit = _load_series(batch, launch, rest(batch.scratch, n_weights))
        job.cutting.longest_warm_up, job.cutting.is_solved = plan[MOST_ROUTES], is_solved
        if not _sweep(batch, launch):
            return
        if is_solved[0] or not job.is_cut:
            batch.log_likelihoods[0], batch.needs_python[0] = 0.0, False
            for piece in job.shares.order:
                weight = _weight(batch, number * batch.series.per_series + piece)
                _take_score(batch, 0, launch, piece, weight)
            _take_counts(batch, launch, cells, unit)
            return


@inline
def _list_pieces(batch: ModelBatch, launch: Launch, job_number: int) -> None:
    """Make pieces of the sequences of the models that need this job, and list them in `order`.

    Piece `m * per_series + n` is model m's sequence n.
    """
    series, job, n_pieces = batch.series, launch.job, 0
    for m in range(batch.passes.models_at_once):
        if batch.series_of[m] < 0 or _job_number(batch, m, 0) != job_number:
            continue
        for n in range(series.per_series):
            sequence = batch.series_of[m] * series.per_series + n
            piece = m * series.per_series + n
            job.pieces.begins[piece] = series.begins[sequence]
            job.pieces.lengths[piece] = series.lengths[sequence]
            places, plan = rest(job.models.places, N_PLACES * piece), batch.passes.plans
            places[MODEL] = m
            places[FIRST_ROW], places[HAS_GAPS] = plan[2 * sequence], plan[2 * sequence + 1]
            if series.lengths[sequence] and _weight(batch, sequence):
                job.shares.order[n_pieces] = piece
                n_pieces += 1
    job.shares.order = part_of(job.shares.order, 0, n_pieces)


@Callback
def side_by_side(batch: ModelBatch) -> None:
    """Run the E-steps of the whole batch, in one tile for each kind of guard.

    The plan of a sequence is its first row of `features`, and whether it has missing values.
    """
    launch, per_series, n_sums = new_launch(), batch.series.per_series, batch.model.n_sums
    launch.signals, job = zeroed(N_SIGNALS, np.intp), launch.job
    is_needed = zeroed(2, np.bool_)
    for m in range(batch.passes.models_at_once):
        batch.log_likelihoods[m] = 0.0
        if batch.series_of[m] >= 0:
            is_needed[_job_number(batch, m, 0)] = True
    fill(batch.sums, len(batch.sums), 0.0)

    for job_number in range(2):
        if not is_needed[job_number]:
            continue
        if not _open(batch, launch, job_number):
            return
        job.pieces.begins, job.pieces.lengths = zeroed(LANES, np.intp), zeroed(LANES, np.intp)
        job.results.scores = zeroed(LANES, np.float64)
        job.results.magnitudes = zeroed(LANES, np.float64)
        job.results.underflowed, job.shares.order = zeroed(LANES, np.bool_), zeroed(LANES, np.intp)
        job.models.parameters, job.models.pitch = batch.packed, len(batch.model.blank)
        job.models.places, job.models.features = zeroed(_ALL_PLACES, np.intp), batch.passes.features
        job.models.sums, job.models.n_sums = batch.scratch, n_sums
        fill(batch.scratch, batch.passes.models_at_once * per_series * n_sums, 0.0)
        _list_pieces(batch, launch, job_number)
        if not _sweep(batch, launch):
            return
        for piece in job.shares.order:
            m = piece // per_series
            weight = _weight(batch, batch.series_of[m] * per_series + piece % per_series)
            _take_score(batch, m, launch, piece, weight)
            total, part = rest(batch.sums, m * n_sums), rest(batch.scratch, piece * n_sums)
            for cell in range(n_sums):
                total[cell] += weight * part[cell]
