"""Gaussians with covariance matrices. Each matrix serves a *group* of consecutive states.

A group's observations are whitened once, about its centre, so a tied covariance costs D^2 / 2
and not K D^2 / 2. A missing value is taken to lie at the centre, and `gaps` corrects for that.
The table and the sums of `gaps` follow those declared here.

The `lengths` begin with the number of Gaussians K, D, the number of matrices M, and the number of
groups G. G is M, unless tied Gaussians lie so far apart that each needs a centre of its own, or
this is a recount. Then G is K. The parameters are the means and then the matrices.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..machine.algebra import Matrix, add_multiple, cholesky, invert_lower, mirror_lower
from ..machine.arrays import rest
from ..machine.cpu import LANES, WIDTH
from ..machine.jit import Callback, inline, kernel
from ..machine.loops import Integer, Variable, either, groups, span, when
from ..machine.simd import fma, maximum
from ..machine.tracing import Vector
from . import gaps
from .estimation import INVALID, NEEDS_RECOUNT, NO_DATA, Estimation
from .gaps import (
    add_missing_moments,
    chunk_lengths,
    correct_densities,
    correct_moments,
    pack_chunks,
)
from .layout import Layout
from .moments import (
    CANCELLATION,
    is_any_fixed,
    is_worth_recount,
    to_covariance_gradient,
    update_matrices,
    view_matrices,
    write_precision,
)
from .sums import add_products, add_visits, seen_or_zero
from .views import Block, View, integer, traced

TABLE = Layout(
    n_groups="1",
    centres="G, D",
    moment_centres="G, D",  # These differ from `centres` only in a recount.
    whiteners="G, D, D",  # the inverses of the Cholesky factors
    means="K, D",  # whitened, about the group's centre
    peaks="K",
)
SUMS = Layout(visits="K", first="K, D", second="G, D, D")  # only the lower triangles
WHOLE_TABLE = Layout(**TABLE.arrays, **gaps.TABLE.arrays)
WHOLE_SUMS = Layout(**SUMS.arrays, **gaps.SUMS.arrays)
MOMENTS = Layout(counts="K, D", means="K, D", scatter="M, D, D", imputed="M, D, D")
SCRATCH = Layout(matrix="D, D", vector="D", precision="D, D")

_view_table, view_sums = WHOLE_TABLE.viewer(), WHOLE_SUMS.viewer()
_view_moments, _view_scratch = MOMENTS.viewer(), SCRATCH.viewer()
_view_parameters = Layout(means="K, D", covariances="M, D, D").viewer()

ASYMMETRY = 1e-5
"""How much the two copies of a correlation may differ in a covariance matrix."""

_LOG_TWO_PI = math.log(2 * math.pi)


def _table(block: Block) -> Any:
    """Views of the table, with `n_groups` and `members`, the number of states in a group."""
    n_groups = integer(block.branch().take_table(TABLE, G=0).n_groups[0])
    table = block.take_table(TABLE, G=n_groups)
    table.n_groups, table.members = n_groups, block.n_states // n_groups
    return table


def _offsets(block: Block, s: Integer, centre: View, offsets: View) -> None:
    for missing in either(block.missing):
        for d in span(block.width):
            x = block.features[s, d]
            offsets[d] = seen_or_zero(x, x - centre[d], missing)


def whitened(block: Block, offsets: View, whitener: View) -> Iterator[tuple[Any, Vector]]:
    """Yield each feature's index, and that entry of `whitener` @ `offsets`."""
    for rows in groups(block.width):
        totals = [block.total() for _ in rows]
        for j in span(rows[0]):
            for i, total in zip(rows, totals):
                total.add(whitener[i, j], offsets[j])
        for n, j in enumerate(rows):
            for i, total in zip(rows[n:], totals[n:]):
                total.add(whitener[i, j], offsets[j])
        yield from zip(rows, (total.value for total in totals))


def log_density(squares: Variable, peak: Vector) -> Any:
    return maximum(fma(squares.value, -0.5, peak), -math.inf)  # overflow may have left NaN


def densities(block: Block) -> None:
    table = _table(block)
    offsets, white = (block.scratch.take(block.width, item=LANES) for _ in range(2))
    for s in span(block.steps):
        for group in span(table.n_groups):
            _offsets(block, s, table.centres[group], offsets)
            for is_shared in either(table.members > 1):
                squares = block.total()
                for d, z in whitened(block, offsets, table.whiteners[group]):
                    if is_shared:
                        white[d] = z
                    else:
                        squares.add(z, z)
                if is_shared:
                    _fill_members(block, table, group, white, block.likelihoods[s])
                else:
                    block.likelihoods[s, group] = log_density(squares, table.peaks[group])
    with when(block.missing):
        correct_densities(block.branch(), table.n_groups)


def _fill_members(block: Block, table: Any, group: Integer, white: View, likelihoods: View) -> None:
    """Write the log-densities of one group's states, from the whitened observation `white`."""
    for members in groups(table.members):
        states = [group * table.members + member for member in members]
        totals = [block.total() for _ in states]
        for d in span(block.width):
            for i, total in zip(states, totals):
                z = white[d] - table.means[i, d]
                total.add(z, z)
        for i, total in zip(states, totals):
            likelihoods[i] = log_density(total, table.peaks[i])


def add_scatter(block: Block, weights: View, offsets: View, scatter: View) -> None:
    """Add the weighted outer products of `offsets` to the lower triangle of `scatter`."""
    for rows in groups(block.width):
        for columns in groups(rows[-1] + 1):
            totals = [[block.total(WIDTH) for _ in columns] for _ in rows]
            for weight, x in block.registers(weights, offsets):
                for i, row in zip(rows, totals):
                    weighted = weight[0] * x[i]
                    for j, total in zip(columns, row):
                        total.add(weighted, x[j])
            for i, row in zip(rows, totals):
                scatter[i].collect(columns[0], row)


def moments(block: Block) -> None:
    table, d = _table(block), block.width
    sums = block.take_sums(SUMS, G=table.n_groups)
    weights, offsets = (block.scratch.take(block.steps, n, item=LANES) for n in (1, d))
    for group in span(table.n_groups):
        states = group * table.members
        posteriors = block.posteriors.at_lane(states * LANES, LANES)
        for s in span(block.steps):
            _offsets(block, s, table.moment_centres[group], offsets[s])
            total = block.total()
            for member in span(table.members):
                total.add(posteriors[s, member])
            weights[s, 0] = total.value
        own = replace(block, n_states=table.members, features=offsets, posteriors=posteriors)
        add_products(own, sums.first.at_lane(states * d), lambda x, i, j: x)
        add_scatter(block, weights, offsets, sums.second[group])
    for missing in either(block.missing):
        add_visits(block, sums.visits, missing)
        if missing:
            correct_moments(block.branch(), table.n_groups)


fill, count = traced(densities), traced(moments)


@kernel
def pack_whitener(step: Estimation, covariance: Matrix, whitener: Matrix, work: Matrix) -> float:
    """Write the inverse of the Cholesky factor. Returns the log-density at the mean."""
    width = len(covariance)
    if not cholesky(covariance, work):
        step.status = INVALID
    invert_lower(work, whitener)
    peak = -0.5 * width * _LOG_TWO_PI
    for a in range(width):
        peak -= math.log(work[a, a])
        for b in range(a):
            scale = math.sqrt(covariance[a, a]) * math.sqrt(covariance[b, b])
            if not abs(covariance[a, b] - covariance[b, a]) <= ASYMMETRY * scale:
                step.status = INVALID
    return peak


@kernel
def _pack_group(step: Estimation, table: Any, means: Matrix, group: int) -> None:
    """Write a group's centre (the average of its means), moment centres and whitened means."""
    n_members, width = len(means) // len(table.centres), means.shape[1]
    first, centre = group * n_members, table.centres[group]
    for d in range(width):
        total = 0.0
        for i in range(first, first + n_members):
            total += means[i, d] - means[first, d]
        centre[d] = means[first, d] + total / n_members
        given = step.centres[group * width + d] if len(step.centres) else centre[d]
        table.moment_centres[group, d] = given
        for i in range(first, first + n_members):
            white = 0.0
            for j in range(d + 1):
                white += table.whiteners[group, d, j] * (means[i, j] - centre[j])
            table.means[i, d] = white
            if not white * white < CANCELLATION:  # This also refuses a mean that is not finite.
                step.status = INVALID


@inline
def _lengths(step: Estimation) -> tuple[int, int, int, int]:
    """The numbers of Gaussians, columns, covariance matrices and groups."""
    return step.lengths[0], step.lengths[1], step.lengths[2], step.lengths[3]


# In a mixture, the Gaussians' parameters, table and statistics each come after those of the
# weights. So these kernels take `first`, the index at which all three begin.


@kernel
def pack_from(step: Estimation, first: int) -> None:
    """log density = peak - |whitener (x - centre) - whitened mean|^2 / 2."""
    k, width, n_matrices, n_groups = _lengths(step)
    n_chunks, n_sets = chunk_lengths(k, n_groups)
    table = _view_table(rest(step.table, first), K=k, D=width, G=n_groups, C=n_chunks, S=n_sets)
    given = _view_parameters(rest(step.parameters, first), K=k, D=width, M=n_matrices)
    work, peak = _view_scratch(step.scratch, D=width), 0.0
    table.n_groups[0] = n_groups
    for group in range(n_groups):
        covariance, whitener = (
            given.covariances[group * n_matrices // n_groups],
            table.whiteners[group],
        )
        if group % (n_groups // n_matrices) == 0:
            peak = pack_whitener(step, covariance, whitener, work.matrix)
        else:
            for a in range(width):
                for b in range(width):
                    whitener[a, b] = table.whiteners[group - 1, a, b]
        _pack_group(step, table, given.means, group)
        for i in range(group * k // n_groups, (group + 1) * k // n_groups):
            table.peaks[i] = peak
            for d in range(width):
                step.units[first + i * width + d] = math.sqrt(covariance[d, d])
    pack_chunks(table, n_matrices, work.matrix, work.vector)


@kernel
def read_from(step: Estimation, first: int) -> None:
    """mean = centre + first / count, and scatter = second - first first' / count."""
    k, width, n_matrices, n_groups = _lengths(step)
    n_chunks, n_sets = chunk_lengths(k, n_groups)
    centres = _view_table(
        rest(step.table, first), K=k, D=width, G=n_groups, C=n_chunks, S=n_sets
    ).moment_centres
    sums = view_sums(step.sums, K=k, D=width, G=n_groups, C=n_chunks, S=n_sets)
    found = _view_moments(rest(step.statistics, first), K=k, D=width, M=n_matrices)
    work, n_members = _view_scratch(step.scratch, D=width), k // n_matrices
    second, totals = work.matrix, work.vector
    largest_count = imprecise_count = 0.0
    for m in range(n_matrices):
        scatter, imputed = found.scatter[m], found.imputed[m]
        for a in range(width):
            for b in range(a + 1):
                second[a, b] = scatter[a, b] = imputed[a, b] = 0.0
            for group in range(m * n_groups // n_matrices, (m + 1) * n_groups // n_matrices):
                add_multiple(second[a], 1.0, sums.second[group, a], 0, a + 1)
        # With only one group, all chunks add to one set of sums, so each of its lanes is read once.
        for member in range(n_members if n_groups > 1 else WIDTH):
            add_missing_moments(sums, m * n_members + member, second, imputed)

        count = 0.0
        for i in range(m * n_members, (m + 1) * n_members):
            count += sums.visits[i]
            for d in range(width):
                totals[d] = sums.first[i, d] + sums.missing_first[i // WIDTH, d, i % WIDTH]
                offset = totals[d] / max(sums.visits[i], NO_DATA)
                found.counts[i, d] = sums.visits[i]
                found.means[i, d] = centres[i * n_groups // k, d] + offset
                add_multiple(scatter[d], -offset, totals, 0, d + 1)
        largest_count = max(largest_count, count)
        for d in range(width):
            add_multiple(scatter[d], 1.0, second[d], 0, d + 1)
            if second[d, d] / CANCELLATION > scatter[d, d]:
                imprecise_count = max(imprecise_count, count)
        mirror_lower(scatter)
        mirror_lower(imputed)
    if is_worth_recount(imprecise_count, largest_count):
        step.status = NEEDS_RECOUNT


@kernel
def update_from(step: Estimation, first: int) -> None:
    """Each mean becomes that of its data. The covariances are taken about the updated means.

    Correlation couples a mean's entries, so a mean with any fixed entry is left unchanged.
    """
    k, width, n_matrices, _ = _lengths(step)
    found = _view_moments(rest(step.statistics, first), K=k, D=width, M=n_matrices)
    scatter = view_matrices(step.spreads, M=n_matrices, D=width).matrices
    work = _view_scratch(step.scratch, D=width)
    for cell in range(len(step.spreads)):
        step.spreads[cell] = step.statistics[first + 2 * k * width + cell]
    for i in range(k):
        at, offsets = first + i * width, work.vector
        is_fixed = is_any_fixed(step, at, width)
        for d in range(width):
            is_kept = is_fixed or not found.counts[i, d] > NO_DATA
            step.updated[at + d] = step.parameters[at + d] if is_kept else found.means[i, d]
            offsets[d] = found.means[i, d] - step.parameters[at + d]
        if is_fixed:
            for d in range(width):
                row = scatter[i * n_matrices // k, d]
                add_multiple(row, found.counts[i, d] * offsets[d], offsets, 0, width)
    update_matrices(step, first + k * width, found.counts, found.means, found.imputed, work.matrix)


@kernel
def gradient_from(step: Estimation, first: int) -> None:
    k, width, n_matrices, _ = _lengths(step)
    found = _view_moments(rest(step.statistics, first), K=k, D=width, M=n_matrices)
    given = _view_parameters(rest(step.parameters, first), K=k, D=width, M=n_matrices)
    by = _view_parameters(rest(step.gradient, first), K=k, D=width, M=n_matrices)
    work = _view_scratch(step.scratch, D=width)
    for m in range(n_matrices):
        scatter, offsets, count = by.covariances[m], work.vector, 0.0
        write_precision(given.covariances[m], work.precision, work.matrix)
        for a in range(width):
            for b in range(width):
                scatter[a, b] = found.scatter[m, a, b]
        for i in range(m * k // n_matrices, (m + 1) * k // n_matrices):
            count += found.counts[i, 0]
            for d in range(width):
                offsets[d], by.means[i, d] = found.means[i, d] - given.means[i, d], 0.0
            for d in range(width):
                total = found.counts[i, d] * offsets[d]
                add_multiple(by.means[i], total, work.precision[d], 0, width)
                add_multiple(scatter[d], total, offsets, 0, width)
        to_covariance_gradient(scatter, count, given.covariances[m], work.precision, work.matrix)


@Callback
def pack(step: Estimation) -> None:
    pack_from(step, 0)


@Callback
def read(step: Estimation) -> None:
    read_from(step, 0)


@Callback
def update(step: Estimation) -> None:
    update_from(step, 0)


@Callback
def gradient(step: Estimation) -> None:
    gradient_from(step, 0)
