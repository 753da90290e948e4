"""The posteriors of transitions. For the transition into step t:

    xi[t, i, j] = alpha[t - 1, i] * transitions[i, j] * ahead[t, j]

Like gamma, it is normalised already. EM needs only its sum over t, which is never stored by step.
"""

from typing import Any

from ..driver.tile import Tile, fill
from ..machine.arrays import Floats, rest
from ..machine.cpu import WIDTH
from ..machine.jit import Callback, inline
from ..machine.simd import fma, load, store, where
from ..machine.tracing import lanewise
from .product import weights_of
from .semirings import panels_in, times, to_plain
from .variants import (
    SCALED,
    Variant,
    collect,
    load_panel,
    load_row,
    narrowed,
    panel_of,
    spread,
    store_panel,
)

_SOURCES_IN_CACHE, _NUMBERS_IN_CACHE = 64, 256


@lanewise
def _xi(variant: Variant, alpha: Any, transition: Any, ahead: Any) -> Any:
    return to_plain(variant, times(variant, times(variant, alpha, transition), ahead))


@inline
def take_pairs_from(variant: Variant, tile: Tile, i: int) -> None:
    """Set output[s, j] = xi[s, i, j]. The chain must have a link for every entry, even zeros."""
    rows, into = tile.rows, tile.job.chain.into
    for s in range(tile.steps):
        alpha = load_row(variant, tile.alpha, s * rows + i)
        for panel in range(panels_in(variant, rows)):
            at = s * rows + panel * variant.states
            transitions = weights_of(variant, tile, into, s, panel, into.bounds[panel] + i)
            xi = _xi(variant, alpha, transitions, load_panel(variant, tile.ahead, at))
            store_panel(variant, tile.output, at, xi)


@Callback
def take_xi(tile: Tile) -> None:
    """Store the block's xi in `tile.xi`, for a chain that varies.

    The result is folded, and indexed [j][i] like the transposed matrices of the backward pass. If
    it is for the pieces' own results, it is indexed [i][j] with no padding instead.
    """
    variant, rows, k = tile.variant, tile.rows, tile.job.chain.n_states
    for s in range(tile.depth):
        is_transition = load(tile.is_transition, s) > 0.0
        for j in range(k):
            ahead = load(tile.folded_ahead, s * rows + j)
            for i in range(k):
                at = s * tile.matrix_rows + j * rows + i
                alpha = load(tile.folded_alpha, s * rows + i)
                xi = _xi(variant, alpha, load(tile.folded_matrices, at), ahead)
                at = s * tile.matrix_rows + i * k + j if variant.own else at
                store(tile.xi, at, where(is_transition, xi, 0.0))


@lanewise
def _add_step(variant: Variant, total: Any, alpha: Any, transition: Any, ahead: Any) -> Any:
    """Add one step's xi to `total`.

    In the SCALED semiring the transition probability is a common factor of all steps, so it is left
    out here and `_finish` multiplies by it once.
    """
    if variant.semiring == SCALED:
        return fma(alpha, ahead, total)
    return total + _xi(variant, alpha, transition, ahead)


@lanewise
def _finish(variant: Variant, total: Any, transition: Any) -> Any:
    return total * transition if variant.semiring == SCALED else total


@inline
def add_xi_of_lanes(variant: Variant, tile: Tile, matrices: Floats, sums: Floats) -> None:
    """Add the block's xi to `sums`, where each lane has its own matrix and its own sums.

    Both are laid out [i][j][lane]. In the SCALED semiring, the sums lack the matrix as a factor.
    """
    rows, alpha, ahead = tile.rows, tile.alpha, tile.ahead
    if tile.t0 + tile.steps == tile.lengths[0]:
        fill(sums, rows * rows * variant.lanes, 0.0)
    for first in range(0, tile.steps, _NUMBERS_IN_CACHE // variant.lanes):
        stop = min(first + _NUMBERS_IN_CACHE // variant.lanes, tile.steps)
        for i in range(tile.job.chain.n_states):
            for j in range(0, rows, variant.states):
                total = load_panel(variant, sums, i * rows + j)
                transitions = load_panel(variant, matrices, i * rows + j)
                for s in range(first, stop):
                    before, after = (
                        load_row(variant, alpha, s * rows + i),
                        load_panel(variant, ahead, s * rows + j),
                    )
                    total = _add_step(variant, total, before, transitions, after)
                store_panel(variant, sums, i * rows + j, total)


@inline
def _sum_four_links(tile: Tile, panel: int, link: int, stop: int) -> None:
    """Add the block's xi to the sums of the four links from `link` on that are below `stop`.

    Taking four links together lets them share each load of `ahead`.
    """
    variant, rows, into = narrowed(tile.variant), tile.rows, tile.job.chain.into
    states, sums = variant.states, tile.transition_sums
    a, b, c, d = link, min(link + 1, stop - 1), min(link + 2, stop - 1), min(link + 3, stop - 1)
    ia, ib, ic, id_ = into.sources[a], into.sources[b], into.sources[c], into.sources[d]
    wa, wb = spread(variant, into.weights, a * states), spread(variant, into.weights, b * states)
    wc, wd = spread(variant, into.weights, c * states), spread(variant, into.weights, d * states)
    ta = tb = tc = td = panel_of(variant, 0.0)
    for s in range(tile.steps):
        for lane in range(0, variant.lanes, WIDTH):
            at = s * rows * variant.lanes + lane
            alpha = rest(tile.alpha, at)
            ahead = load_panel(variant, rest(tile.ahead, at), panel * states)
            ta = _add_step(variant, ta, load_row(variant, alpha, ia), wa, ahead)
            tb = _add_step(variant, tb, load_row(variant, alpha, ib), wb, ahead)
            tc = _add_step(variant, tc, load_row(variant, alpha, ic), wc, ahead)
            td = _add_step(variant, td, load_row(variant, alpha, id_), wd, ahead)
    collect(variant, sums, a * states, _finish(variant, ta, wa))
    if link + 1 < stop:
        collect(variant, sums, b * states, _finish(variant, tb, wb))
    if link + 2 < stop:
        collect(variant, sums, c * states, _finish(variant, tc, wc))
    if link + 3 < stop:
        collect(variant, sums, d * states, _finish(variant, td, wd))


@Callback
def sum_xi(tile: Tile) -> None:
    """Add the block's xi to the expected transition counts of each link."""
    bounds = tile.job.chain.into.bounds
    done, is_more = 0, True
    # Sources are taken a few at a time, so that their alpha stays in cache for all panels.
    while is_more:
        is_more = False
        for panel in range(len(bounds) - 1):
            first = bounds[panel] + done
            stop = min(first + _SOURCES_IN_CACHE, bounds[panel + 1])
            for link in range(first, stop, 4):
                _sum_four_links(tile, panel, link, stop)
            is_more |= stop < bounds[panel + 1]
        done += _SOURCES_IN_CACHE
