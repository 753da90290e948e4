"""The compiled driver's E-steps. Both kernels hand packed models to the engine's own sweep.

`in_turn` runs one model on any of the engine's routes. `side_by_side` gives each lane a model of
its own, which is several times quicker for many models on a few short sequences each.
"""

# Kernels may set the fields of a named tuple.
# mypy: disable-error-code="misc"

import numpy as np

from ..driver.counts import offsets as engine_offsets
from ..driver.job import N_SIGNALS, TROUBLE, Launch
from ..driver.tile import copy, fill
from ..lanes.layout import FIRST_ROW, HAS_GAPS, MODEL, N_PLACES, offsets
from ..machine.cpu import LANES
from ..machine.jit import Callback, inline, kernel
from ..machine.structs import (
    Floats,
    Indices,
    allocator,
    array_at,
    call,
    part_of,
    rest,
    viewer,
    zeroed,
)
from ..recursions.guard import COARSE, MIXING
from ..transitions.links import pick, scatter
from .loop import Seats

MOST_ROUTES = 3
PLAN_HEAD = MOST_ROUTES + 1
"""For `in_turn`, a series' plan is the routes to try, padded with -1; the longest warm-up; and then
its sequences, numbered within the series, longest first."""

_ALL_PLACES = N_PLACES * LANES
_new_launch, _launch_at = allocator(Launch), viewer(Launch)


@kernel
def _job_number(seats: Seats, seat: int, route: int) -> int:
    """The number of the job that runs the seat's model on this route.

    Each route has two jobs. The odd one has the guard that tracks the underflow error, which a
    chain needs if it has a transition under MIXING.
    """
    k = seats.model.n_states
    for weight in part_of(seats.packed, seat * len(seats.model.blank) + offsets(k)[1], k * k):
        if weight < MIXING:
            return 2 * route + 1
    return 2 * route


@kernel
def _open(seats: Seats, launch: Launch, number: int) -> bool:
    """Begin a launch with a copy of this job. Returns False if Python must first prepare it."""
    address = seats.passes.jobs[3 * number]
    if not address:
        seats.missing_job = number
        return False
    launch.job = _launch_at(address).job
    launch.job.inputs, launch.arena, launch.workers = seats.series.inputs, seats.arena, 1
    for signal in range(N_SIGNALS):
        launch.signals[signal] = 0
    return True


@kernel
def _sweep(seats: Seats, launch: Launch) -> bool:
    """Run the pieces `shares.order` as one share. Returns False if the kernels signal trouble."""
    job = launch.job
    job.shares.bounds, job.shares.rows = zeroed(2, np.intp), zeroed(1, np.intp)
    job.shares.bounds[1] = len(job.shares.order)
    for piece in job.shares.order:
        job.shares.longest = max(job.shares.longest, job.pieces.lengths[piece])
        job.results.scores[piece] = job.results.magnitudes[piece] = 0.0
        job.results.underflowed[piece] = False
    call(seats.passes.work, launch)
    seats.arena_size = max(launch.signals[TROUBLE], 0)
    return not launch.signals[TROUBLE]


@kernel
def _take_score(seats: Seats, seat: int, launch: Launch, piece: int, weight: float) -> None:
    """Add a piece's weighted log-likelihood to the seat's, and note if it may be inexact."""
    results = launch.job.results
    seats.log_likelihoods[seat] += weight * results.scores[piece]
    seats.is_unsure[seat] |= results.underflowed[piece] or results.magnitudes[piece] > COARSE


@inline
def _weight(seats: Seats, sequence: int) -> float:
    return seats.series.weights[sequence] if seats.series.is_weighted else 1.0


@inline
def _load_model(launch: Launch, packed: Floats, into: Indices, back: Indices, room: Floats) -> int:
    """Give the job a packed model. Returns how much of `room` its start and links take."""
    chain, k = launch.job.chain, launch.job.chain.n_states
    ends_at, matrix_at, tables_at = offsets(k)
    chain.start, chain.end = part_of(room, 0, chain.rows), part_of(packed, ends_at, k)
    fill(chain.start, chain.rows, 0.0)
    copy(packed, chain.start, k)
    chain.into.weights = part_of(room, chain.rows, len(into))
    chain.back.weights = part_of(room, chain.rows + len(into), len(back))
    pick(part_of(packed, matrix_at, k * k), into, 0.0, chain.into.weights)
    pick(part_of(packed, matrix_at, k * k), back, 0.0, chain.back.weights)
    launch.job.emitter.tables = rest(packed, tables_at)
    return chain.rows + len(into) + len(back)


@inline
def _load_series(seats: Seats, launch: Launch, room: Floats) -> float:
    """Give the job the first seat's series.

    The weights are divided by the largest. That is returned, since the counts must be multiplied by
    it afterwards.
    """
    series, pieces, results = seats.series, launch.job.pieces, launch.job.results
    n, first = series.per_series, seats.series_of[0] * series.per_series
    order = rest(seats.passes.plans, seats.series_of[0] * (PLAN_HEAD + n) + PLAN_HEAD)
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
            max(unit, _weight(seats, first + piece)),
            n_used + (pieces.lengths[piece] > 0),
        )
    for piece in range(n):  # The guard's bounds hold for weights up to 1.
        pieces.weights[piece] = _weight(seats, first + piece) / unit
    launch.job.shares.order = part_of(order, 0, n_used)
    launch.job.shares.counts = rest(room, 4 * n)
    return unit


@inline
def _take_counts(seats: Seats, launch: Launch, into: Indices, unit: float) -> None:
    """Copy the engine's counts, times `unit`, into the layout of a compiled model's sums."""
    chain, counts, sums = launch.job.chain, launch.job.shares.counts, seats.sums
    k, (ends_at, matrix_at, emission_at) = chain.n_states, offsets(chain.n_states)
    ends, links, emission = engine_offsets(chain.rows, chain.n_sums)
    copy(counts, sums, k)
    copy(rest(counts, ends), rest(sums, ends_at), k)
    fill(rest(sums, matrix_at), k * k, 0.0)
    scatter(rest(counts, links), into, part_of(sums, 0, 0), part_of(sums, matrix_at, k * k))
    copy(rest(counts, emission), rest(sums, emission_at), len(sums) - emission_at)
    for cell in range(len(sums) if unit != 1 else 0):
        sums[cell] *= unit


@Callback
def in_turn(seats: Seats) -> None:
    """Run the E-step of the only seat, on the first of its series' routes that succeeds."""
    launch, number, jobs = _new_launch(), seats.series_of[0], seats.passes.jobs
    launch.signals, is_solved = zeroed(N_SIGNALS, np.intp), zeroed(1, np.bool_)
    plan = rest(seats.passes.plans, number * (PLAN_HEAD + seats.series.per_series))
    seats.is_unsure[0] = True
    for attempt in range(MOST_ROUTES if number >= 0 else 0):
        job_number = _job_number(seats, 0, plan[attempt])
        if plan[attempt] < 0 or not _open(seats, launch, job_number):
            return
        job = launch.job
        into = array_at(jobs[3 * job_number + 1], len(job.chain.into.weights), np.uint32)
        back = array_at(jobs[3 * job_number + 2], len(job.chain.back.weights), np.uint32)
        used = _load_model(launch, seats.packed, into, back, seats.scratch)
        unit = _load_series(seats, launch, rest(seats.scratch, used))
        job.cutting.longest_warm_up, job.cutting.is_solved = plan[MOST_ROUTES], is_solved
        if not _sweep(seats, launch):
            return
        if is_solved[0] or not job.is_cut:
            seats.log_likelihoods[0], seats.is_unsure[0] = 0.0, False
            for piece in job.shares.order:
                weight = _weight(seats, number * seats.series.per_series + piece)
                _take_score(seats, 0, launch, piece, weight)
            _take_counts(seats, launch, into, unit)
            return


@inline
def _seat_pieces(seats: Seats, launch: Launch, job_number: int) -> None:
    """Make pieces of the sequences of the seats that need this job, and list them in `order`.

    Piece `seat * per_series + n` is the seat's sequence n.
    """
    series, job, n_pieces = seats.series, launch.job, 0
    for seat in range(seats.n_seats):
        if seats.series_of[seat] < 0 or _job_number(seats, seat, 0) != job_number:
            continue
        for n in range(series.per_series):
            sequence = seats.series_of[seat] * series.per_series + n
            piece = seat * series.per_series + n
            job.pieces.begins[piece] = series.begins[sequence]
            job.pieces.lengths[piece] = series.lengths[sequence]
            places, plan = rest(job.models.places, N_PLACES * piece), seats.passes.plans
            places[MODEL] = seat
            places[FIRST_ROW], places[HAS_GAPS] = plan[2 * sequence], plan[2 * sequence + 1]
            if series.lengths[sequence] and _weight(seats, sequence):
                job.shares.order[n_pieces] = piece
                n_pieces += 1
    job.shares.order = part_of(job.shares.order, 0, n_pieces)


@Callback
def side_by_side(seats: Seats) -> None:
    """Run the E-steps of all the seats, in one tile for each kind of guard.

    The plan of a sequence is its first row of `features`, and whether it has missing values.
    """
    launch, per_series, n_sums = _new_launch(), seats.series.per_series, seats.model.n_sums
    launch.signals, job = zeroed(N_SIGNALS, np.intp), launch.job
    is_needed = zeroed(2, np.bool_)
    for seat in range(seats.n_seats):
        seats.log_likelihoods[seat] = 0.0
        if seats.series_of[seat] >= 0:
            is_needed[_job_number(seats, seat, 0)] = True
    fill(seats.sums, len(seats.sums), 0.0)

    for job_number in range(2):
        if not is_needed[job_number]:
            continue
        if not _open(seats, launch, job_number):
            return
        job.pieces.begins, job.pieces.lengths = zeroed(LANES, np.intp), zeroed(LANES, np.intp)
        job.results.scores = zeroed(LANES, np.float64)
        job.results.magnitudes = zeroed(LANES, np.float64)
        job.results.underflowed, job.shares.order = zeroed(LANES, np.bool_), zeroed(LANES, np.intp)
        job.models.parameters, job.models.pitch = seats.packed, len(seats.model.blank)
        job.models.places, job.models.features = zeroed(_ALL_PLACES, np.intp), seats.passes.features
        job.models.sums, job.models.n_sums = seats.scratch, n_sums
        fill(seats.scratch, seats.n_seats * per_series * n_sums, 0.0)
        _seat_pieces(seats, launch, job_number)
        if not _sweep(seats, launch):
            return
        for piece in job.shares.order:
            seat = piece // per_series
            weight = _weight(seats, seats.series_of[seat] * per_series + piece % per_series)
            _take_score(seats, seat, launch, piece, weight)
            total, part = rest(seats.sums, seat * n_sums), rest(seats.scratch, piece * n_sums)
            for cell in range(n_sums):
                total[cell] += weight * part[cell]
