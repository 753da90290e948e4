"""Gaussians with independent features: "diag" and "spherical" covariances.

The `lengths` begin with the number of Gaussians, K, and D. The parameters are the means and then
the variances, of which a Gaussian has D or one. `update` needs K D numbers of `scratch`.
"""

import math
import sys

from ..machine.arrays import Floats, rest
from ..machine.jit import Callback, kernel
from ..machine.loops import Variable, either, groups, span
from .estimation import INVALID, NEEDS_RECOUNT, NO_DATA, Estimation
from .layout import Layout
from .moments import CANCELLATION, is_worth_recount, update_variances, variance_gradient
from .sums import COUNTS, add_counts, add_moments, seen_or_zero
from .views import Block, traced

TABLE = Layout(
    means="K, D",
    centres="K, D",  # what the moments are taken about
    curvatures="K, D",  # -1 / (2 variances)
    normalisers="K, D",
    peaks="K",  # the sum of a state's normalisers
)
SUMS = Layout(first="K, D", second="K, D", **COUNTS)
MOMENTS = Layout(counts="K, D", means="K, D", scatter="K, D")

view_table, view_sums, view_moments = TABLE.viewer(), SUMS.viewer(), MOMENTS.viewer()

_SMALLEST_NORMAL = sys.float_info.min
_LOG_TWO_PI = math.log(2 * math.pi)


def densities(block: Block) -> None:
    table = block.take_table(TABLE)
    zero = block.constant(0.0)
    for missing in either(block.missing):
        for s in span(block.steps):
            for states in groups(block.n_states):
                totals = [Variable(zero if missing else zero + table.peaks[i]) for i in states]
                for d in span(block.width):
                    x = block.features[s, d]
                    for i, total in zip(states, totals):
                        offset = seen_or_zero(x, x - table.means[i, d], missing)
                        total.add(offset * table.curvatures[i, d], offset)
                        if missing:
                            total.add(seen_or_zero(x, table.normalisers[i, d], True))
                for i, total in zip(states, totals):
                    block.likelihoods[s, i] = total.value


def moments(block: Block) -> None:
    centres, sums = block.take_table(TABLE).centres, block.take_sums(SUMS)
    for missing in either(block.missing):
        add_moments(block, sums.first, sums.second, centres, missing)
    add_counts(block, sums)


fill, count = traced(densities), traced(moments)


@kernel
def complete_table(flat: Floats, centres: Floats, k: int, width: int) -> None:
    """Write the peaks and the centres, given the rest. With no `centres`, they are the means."""
    table = view_table(flat, K=k, D=width)
    for i in range(k):
        peak = 0.0
        for d in range(width):
            table.centres[i, d] = centres[i * width + d] if len(centres) else table.means[i, d]
            peak += table.normalisers[i, d]
        table.peaks[i] = peak


@kernel
def centre_moments(table: Floats, flat_sums: Floats, moments: Floats, k: int, width: int) -> bool:
    """Write `MOMENTS` from sums about the table's centres. Returns whether they are precise.

    mean = centre + first / count, and scatter = second - first^2 / count.
    """
    centres = view_table(table, K=k, D=width).centres
    sums, found = view_sums(flat_sums, K=k, D=width), view_moments(moments, K=k, D=width)
    largest_count = imprecise_count = 0.0
    for i in range(k):
        for d in range(width):
            first, second = sums.first[i, d], sums.second[i, d]
            count = sums.complete[i] + sums.seen[i, d]
            offset = first / max(count, NO_DATA)
            scatter = max(second - first * offset, 0.0) if second < math.inf else second
            found.counts[i, d] = count
            found.means[i, d] = centres[i, d] + offset
            found.scatter[i, d] = scatter
            largest_count = max(largest_count, count)
            if second / CANCELLATION > scatter:
                imprecise_count = max(imprecise_count, count)
    return not is_worth_recount(imprecise_count, largest_count)


@kernel
def normaliser(step: Estimation, variance: float) -> float:
    """One feature's log-density at its mean. A variance that is out of range is INVALID."""
    if not _SMALLEST_NORMAL <= variance < math.inf:
        step.status = INVALID
    return -0.5 * (math.log(variance) + _LOG_TWO_PI)


# In a mixture, the Gaussians' parameters, table and statistics each come after those of the
# weights. So these kernels take `first`, the index at which all three begin.


@kernel
def pack_from(step: Estimation, first: int) -> None:
    """log density = the sum over the features of normaliser + curvature (x - mean)^2."""
    k, width = step.lengths[0], step.lengths[1]
    flat, first_variance = rest(step.table, first), first + k * width
    table = view_table(flat, K=k, D=width)
    is_spherical = len(step.parameters) - first_variance == k
    for i in range(k):
        for d in range(width):
            cell = i * width + d
            mean = step.parameters[first + cell]
            variance = step.parameters[first_variance + (i if is_spherical else cell)]
            if not abs(mean) < math.inf:
                step.status = INVALID
            table.means[i, d] = mean
            table.curvatures[i, d] = -0.5 / variance
            table.normalisers[i, d] = normaliser(step, variance)
            step.units[first + cell] = math.sqrt(variance)
    complete_table(flat, step.centres, k, width)


@kernel
def read_from(step: Estimation, first: int) -> None:
    k, width = step.lengths[0], step.lengths[1]
    if not centre_moments(
        rest(step.table, first), step.sums, rest(step.statistics, first), k, width
    ):
        step.status = NEEDS_RECOUNT


@kernel
def update_from(step: Estimation, first: int) -> None:
    """Each mean becomes that of its data. The variances are taken about the updated means."""
    n_cells = step.lengths[0] * step.lengths[1]
    found = view_moments(rest(step.statistics, first), K=1, D=n_cells)
    counts, means, scatter = found.counts[0], found.means[0], step.scratch
    for cell in range(n_cells):
        before = step.parameters[first + cell]
        scatter[cell] = found.scatter[0, cell]
        if step.fixed[first + cell]:
            step.updated[first + cell] = before
            scatter[cell] += counts[cell] * (means[cell] - before) * (means[cell] - before)
        else:
            step.updated[first + cell] = means[cell] if counts[cell] > NO_DATA else before
    update_variances(step, first + n_cells, counts, means, scatter, rest(scatter, len(scatter)))


@kernel
def gradient_from(step: Estimation, first: int) -> None:
    n_cells = step.lengths[0] * step.lengths[1]
    found = view_moments(rest(step.statistics, first), K=1, D=n_cells)
    variances, by_variance = (
        rest(step.parameters, first + n_cells),
        rest(step.gradient, first + n_cells),
    )
    for v in range(len(variances)):
        by_variance[v] = 0.0
    for cell in range(n_cells):
        v, count = cell * len(variances) // n_cells, found.counts[0, cell]
        offset = found.means[0, cell] - step.parameters[first + cell]
        step.gradient[first + cell] = count * offset / variances[v]
        scatter = found.scatter[0, cell] + count * offset * offset
        by_variance[v] += variance_gradient(count, scatter, variances[v])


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
