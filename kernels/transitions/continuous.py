"""Kernels for a chain in continuous time, whose matrix across a gap is expm(Q gap).

The exponential comes from uniformisation and squaring. The gap is halved until no state expects
more than half a jump in it. With `fastest` the largest rate of leaving, A = (Q + fastest I) gap has
no negative entry, so neither has any term of its Taylor series: nothing cancels, and an impossible
transition stays exactly 0. In log space the squarings are done on logarithms.

`count` runs those steps backwards, which gives each jump's expected number and its exposure: its
rate times the expected time in its state. Those are the data of a Poisson regression.

A transition's covariates are the C covariates, the gap and, if some states are exact, a flag. At an
OBSERVED step, an exact state's column holds the density of entering it at the end of the gap. At a
step that is observed AFTER_BLANK ones, the chain also cannot be in that state already, since its
entry would then have been recorded earlier.
A *link* is a state's own entry of A, followed by its allowed jumps.
"""

import math
from typing import Any

from numba.extending import register_jitable

from ..families.layout import Layout
from ..families.quadratic import LONGEST_RESPONSE
from ..machine.arrays import Floats, rest
from ..machine.cpu import LANES
from ..machine.elementary import exp, log
from ..machine.jit import Callback, inline, kernel
from ..machine.simd import any_lane, fma, lane_sum, load, maximum, minimum, splat, store, where
from ..machine.structs import allocator
from .protocol import TransitionBlock, cell

TABLE = Layout(
    lengths="3",  # L, F = 1 + C, and the number of terms of the series
    is_exact="K",
    stops="K",  # where each state's links end
    targets="L",
    coefficients="L, F",  # the logarithm of the rate, and the slopes
)
SUMS = Layout(
    arrivals="K",
    jumps="L",
    gradient="L, F",
    information="L, P",  # P = F (F + 1) / 2: the lower triangle, row by row
    design="P",
)
_view_table = TABLE.viewer()

BLANK, OBSERVED, AFTER_BLANK = range(3)

_MOST_EVENTS = 1e17  # A rate is lowered if a gap would have more expected jumps than this.
_MOST_SQUARINGS = 72
_LEAST = 1e-290


class Work:
    """The table's arrays, and the rows of scratch space for one step."""

    k: int
    n_links: int
    n_features: int
    n_terms: int
    in_logs: bool
    is_exact: Floats
    stops: Floats
    targets: Floats
    coefficients: Floats

    links: Floats
    """A, for the halved gap."""
    rates: Floats
    """(K, K), in the semiring of `powers`. It is written only if some states are exact."""
    terms: Floats
    """Matrix m is the series from term m on, in Horner's scheme."""
    powers: Floats
    """Matrix n is that across 2^n halved gaps."""
    spare: Floats
    """What `count` needs."""


_new_work = allocator(Work)


@register_jitable(_nrt=False)
def _n_sums(k: int, n_links: int, f: int) -> int:
    return k + n_links * (1 + f) + (n_links + 1) * (f * (f + 1) // 2)


def scratch_rows(k: int, n_links: int, f: int, n_terms: int) -> int:
    return (
        k * k * (n_terms + _MOST_SQUARINGS + 6) + 2 * n_links + f * (f + 1) + _n_sums(k, n_links, f)
    )


@kernel
def _open(block: TransitionBlock, work: Work) -> None:
    k, n_links, f = block.n_states, int(block.table[0]), int(block.table[1])
    table = _view_table(block.table, K=k, L=n_links, F=f)
    work.k, work.n_links, work.n_features, work.n_terms = k, n_links, f, int(block.table[2])
    work.in_logs, work.is_exact, work.stops = block.in_logs, table.is_exact, table.stops
    work.targets, work.coefficients = table.targets, rest(block.table, 3 + 2 * k + n_links)
    work.links, work.rates = block.scratch, rest(block.scratch, n_links * LANES)
    work.terms = rest(work.rates, k * k * LANES)
    work.powers = rest(work.terms, (work.n_terms + 1) * k * k * LANES)
    work.spare = rest(work.powers, (_MOST_SQUARINGS + 1) * k * k * LANES)


@inline
def _first_link(work: Work, i: int) -> int:
    return int(work.stops[i - 1]) if i else 0


@kernel
def _clear(rows: Floats, n: int, value: float) -> None:
    for row in range(n):
        store(rows, row, splat(value))


@kernel
def _write_links(block: TransitionBlock, s: int, work: Work) -> int:
    """Write `links` and `rates` for step s. Returns how often the gap was halved."""
    k, f, covariates = work.k, work.n_features, rest(block.covariates, s * block.width * LANES)
    gap, fastest, has_exact = load(covariates, f - 1), splat(0.0), block.width > f
    _clear(work.rates, k * k * has_exact, -math.inf if work.in_logs else 0.0)
    for i in range(k):
        leaving = splat(0.0)
        for n in range(_first_link(work, i) + 1, int(work.stops[i])):
            log_rate = splat(work.coefficients[n * f])
            for c in range(1, f):
                log_rate = fma(load(covariates, c - 1), work.coefficients[n * f + c], log_rate)
            rate = minimum(exp(minimum(log_rate, 700.0)), _MOST_EVENTS / maximum(gap, _LEAST))
            if has_exact:
                store(work.rates, i * k + int(work.targets[n]), log(rate) if work.in_logs else rate)
            store(work.links, n, rate * gap)
            leaving = fma(rate, gap, leaving)
        store(work.links, _first_link(work, i), leaving)
        fastest = maximum(leaving, fastest)
    share, n_halvings = 1.0, 0
    while any_lane(fastest * share > 0.5):
        share, n_halvings = share / 2, n_halvings + 1
    for i in range(k):
        own = _first_link(work, i)
        store(work.links, own, fastest - load(work.links, own))
    for n in range(work.n_links):
        store(work.links, n, load(work.links, n) * share)
    return n_halvings


@kernel
def _write_series(work: Work) -> None:
    """terms[m - 1] = I + A terms[m] / m, from the last term, which is I."""
    k, size = work.k, work.k * work.k
    for row in range(size):
        store(work.terms, work.n_terms * size + row, splat(0.0 if row % (k + 1) else 1.0))
    for m in range(work.n_terms, 0, -1):
        later, reciprocal, first = rest(work.terms, m * size * LANES), 1 / m, 0
        for i in range(k):
            stop = int(work.stops[i])
            for j in range(k):
                total = splat(0.0)
                for n in range(first, stop):
                    total = fma(
                        load(work.links, n), load(later, int(work.targets[n]) * k + j), total
                    )
                store(
                    work.terms, (m - 1) * size + i * k + j, fma(total, reciprocal, 1.0 * (i == j))
                )
            first = stop


@inline
def _entry_of_product(work: Work, left: Floats, right: Floats, i: int, j: int) -> Any:
    k, total = work.k, splat(0.0)
    if not work.in_logs:
        for m in range(k):
            total = fma(load(left, i * k + m), load(right, m * k + j), total)
        return total
    peak = splat(-1e300)
    for m in range(k):
        peak = maximum(load(left, i * k + m) + load(right, m * k + j), peak)
    for m in range(k):
        total = total + exp(load(left, i * k + m) + load(right, m * k + j) - peak)
    return peak + log(total)


@kernel
def _normalise(work: Work, matrix: Floats) -> None:
    """Make each row sum to 1. Each squaring would otherwise double the error of that sum."""
    k = work.k
    for first in range(0, k * k, k):
        total = splat(0.0)
        for row in range(first, first + k):
            total = total + (exp(load(matrix, row)) if work.in_logs else load(matrix, row))
        factor = log(total) if work.in_logs else 1.0 / total
        for row in range(first, first + k):
            x = load(matrix, row)
            store(matrix, row, x - factor if work.in_logs else x * factor)


@kernel
def _exponentiate(block: TransitionBlock, s: int, work: Work) -> int:
    """Write the `powers` of step s. Returns the number of the last, which is its matrix."""
    k, size, n_halvings = work.k, work.k * work.k, _write_links(block, s, work)
    _write_series(work)
    for row in range(size):
        x = load(work.terms, row)
        store(work.powers, row, log(x) if work.in_logs else x)
    _normalise(work, work.powers)
    for n in range(n_halvings):
        half, whole = rest(work.powers, n * size * LANES), rest(work.powers, (n + 1) * size * LANES)
        for i in range(k):
            for j in range(k):
                store(whole, i * k + j, _entry_of_product(work, half, half, i, j))
        _normalise(work, whole)
    return n_halvings


@inline
def _has_transition(block: TransitionBlock, s: int) -> bool:
    return any_lane(load(block.is_transition, s) > 0.0)


@inline
def _flags(block: TransitionBlock, s: int) -> Any:
    return load(block.covariates, (s + 1) * block.width - 1)


@Callback
def fill(block: TransitionBlock) -> None:
    k, work = block.n_states, _new_work()
    _open(block, work)
    for s in range(block.steps):
        matrix = work.powers
        if _has_transition(block, s):
            matrix = rest(work.powers, _exponentiate(block, s, work) * k * k * LANES)
        else:  # Any weights will do, and short sequences have many first steps.
            _clear(matrix, k * k, 0.0)
        for i in range(k):
            for j in range(k):
                weight = load(matrix, i * k + j)
                if work.is_exact[j] and i != j and _has_transition(block, s):
                    density = _entry_of_product(work, matrix, work.rates, i, j)
                    weight = where(_flags(block, s) > float(BLANK), density, weight)
                elif work.is_exact[j] and i == j:
                    never = -math.inf if work.in_logs else 0.0
                    weight = where(_flags(block, s) > float(OBSERVED), never, weight)
                store(block.matrices, cell(block, s, i, j), weight)


@inline
def _divide(
    work: Work, count: Any, entry: Any, left: Floats, right: Floats, i: int, j: int, out: Any
) -> None:
    """Divide the expected count of an `entry` (i, j) of left @ right among the middle states.

    `out` is the pair of the counts of the entries of `left` and of `right`.
    """
    k, factor = work.k, where(entry > _LEAST, count / entry, 0.0)
    for m in range(k):
        a, b = load(left, i * k + m), load(right, m * k + j)
        share = count * exp(a + b - entry) if work.in_logs else factor * a * b
        store(out[0], i * k + m, load(out[0], i * k + m) + share)
        store(out[1], m * k + j, load(out[1], m * k + j) + share)


@kernel
def _count_entries(block: TransitionBlock, s: int, work: Work, matrix: Floats) -> None:
    """Write the counts of the entries of `matrix`, and then the exact jumps, to `spare`."""
    k, counts, exact_jumps = work.k, work.spare, rest(work.spare, work.k * work.k * LANES)
    _clear(counts, 2 * k * k, 0.0)
    for i in range(k):
        for j in range(k):
            count = load(block.xi, cell(block, s, i, j))
            if work.is_exact[j] and i != j:
                density = _entry_of_product(work, matrix, work.rates, i, j)
                exact = where(_flags(block, s) > float(BLANK), count, 0.0)
                _divide(work, exact, density, matrix, work.rates, i, j, (counts, exact_jumps))
                count = count - exact
            store(counts, i * k + j, load(counts, i * k + j) + count)


@kernel
def _count_halves(work: Work, n_halvings: int, counts: Floats, halves: Floats) -> None:
    """Replace the `counts` of pairs of states across the gap by those across the halved gaps."""
    k, size = work.k, work.k * work.k
    for n in range(n_halvings - 1, -1, -1):
        half = rest(work.powers, n * size * LANES)
        _clear(halves, size, 0.0)
        for i in range(k):
            for j in range(k):
                count, entry = load(counts, i * k + j), load(half, size + i * k + j)
                if any_lane(count > 0.0):
                    _divide(work, count, entry, half, half, i, j, (halves, halves))
        for row in range(size):
            store(counts, row, load(halves, row))


@kernel
def _differentiate_series(work: Work, counts: Floats, other: Floats, by_link: Floats) -> None:
    """Write the derivative of sum(counts * log(terms[0])) by each link. It overwrites `counts`."""
    k, size, by_term = work.k, work.k * work.k, counts
    _clear(by_link, work.n_links, 0.0)
    for row in range(size):
        entry = load(work.terms, row)
        store(by_term, row, where(entry > _LEAST, load(counts, row) / entry, 0.0))
    for m in range(1, work.n_terms + 1):
        later, reciprocal, first = rest(work.terms, m * size * LANES), 1 / m, 0
        _clear(other, size, 0.0)
        for i in range(k):
            for n in range(first, int(work.stops[i])):
                target, total = int(work.targets[n]) * k, splat(0.0)
                link = load(work.links, n) * reciprocal
                for j in range(k):
                    slope = load(by_term, i * k + j)
                    total = fma(slope, load(later, target + j), total)
                    store(other, target + j, fma(link, slope, load(other, target + j)))
                store(by_link, n, fma(total, reciprocal, load(by_link, n)))
            first = int(work.stops[i])
        by_term, other = other, by_term


@inline
def _add(sums: Floats, first: int, weight: Any, products: Floats, n: int) -> None:
    for p in range(n):
        store(sums, first + p, fma(weight, load(products, p), load(sums, first + p)))


@kernel
def _add_regressions(
    block: TransitionBlock, s: int, work: Work, by_link: Floats, sums: Floats
) -> None:
    """Add step s to the rows of `sums`. The features' products follow `by_link`."""
    k, f, n_links = work.k, work.n_features, work.n_links
    n_products, features, total = f * (f + 1) // 2, rest(by_link, n_links * LANES), splat(0.0)
    exact_jumps, products = rest(work.spare, k * k * LANES), rest(features, f * LANES)
    for c in range(f):
        store(features, c, load(block.covariates, s * block.width + c - 1) if c else splat(1.0))
        for d in range(c + 1):
            store(products, c * (c + 1) // 2 + d, load(features, c) * load(features, d))
    gradient_at, information_at = k + n_links, k + n_links * (1 + f)
    for i in range(k):
        for j in range(k):
            store(sums, j, load(sums, j) + load(block.xi, cell(block, s, i, j)))
            total = total + load(block.xi, cell(block, s, i, j))
        for n in range(_first_link(work, i) + 1, int(work.stops[i])):
            link, exact = load(work.links, n), load(exact_jumps, i * k + int(work.targets[n]))
            jumps = fma(link, load(by_link, n), exact)
            exposure = link * load(by_link, _first_link(work, i))
            curvature = maximum(exposure, (jumps - exposure) * (1 / LONGEST_RESPONSE))
            _add(sums, k + n, jumps, features, 1)
            _add(sums, gradient_at + n * f, jumps - exposure, features, f)
            _add(sums, information_at + n * n_products, curvature, products, n_products)
    _add(sums, information_at + n_links * n_products, total, products, n_products)


@Callback
def count(block: TransitionBlock) -> None:
    k, work = block.n_states, _new_work()
    _open(block, work)
    size, n_sums = k * k * LANES, _n_sums(k, work.n_links, work.n_features)
    counts, other, sums = work.spare, rest(work.spare, 2 * size), rest(work.spare, 3 * size)
    by_link = rest(sums, n_sums * LANES)
    _clear(sums, n_sums, 0.0)
    for s in range(block.steps):
        if not _has_transition(block, s):
            continue
        n_halvings = _exponentiate(block, s, work)
        _count_entries(block, s, work, rest(work.powers, n_halvings * size))
        _count_halves(work, n_halvings, counts, other)
        _differentiate_series(work, counts, other, by_link)
        _add_regressions(block, s, work, by_link, sums)
    for row in range(n_sums):
        block.sums[row] += lane_sum(load(sums, row))
