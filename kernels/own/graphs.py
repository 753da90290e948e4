"""Stages for a sparse graph that belongs to one sequence, which runs alone.

The vectors run across states. A link is a *band*: the arcs from consecutive states to the
consecutive states of a panel. So the graph of an alignment has two or three links for each panel.
Each state reads one column of a table of scores, and its posteriors are added up by that column.
"""

# Kernels may set the fields of a named tuple.
# mypy: disable-error-code="misc"

from typing import Any

import numpy as np

from ..driver.job import Links
from ..driver.tile import Tile, fill, refuse
from ..machine.arrays import Indices, Ints, array_at, part_of, rest
from ..machine.cpu import WIDTH
from ..machine.elementary import exp
from ..machine.jit import Callback, inline, kernel, macro
from ..machine.simd import any_lane, maximum, where
from ..machine.structs import allocator, reserve, viewer
from ..recursions.guard import add_magnitude, excess
from ..recursions.variants import (
    MAX,
    SCALED,
    load_panel,
    panel_of,
    peak_of,
    row_of,
    store_panel,
    store_row,
)
from .ends import largest_of, load_ends_of, to_semiring

STATES = 2 * WIDTH
"""The number of states in a panel."""
LARGEST_SCORE = 1e100
_LINKS_SIZE = 32  # doubles, which is more than the struct takes


class _Room:
    free_address: int


_new_room, _links_at = allocator(_Room), viewer(Links)


def memory_for(rows: int, n_links: int) -> int:
    """Return the doubles that `load_graph` may take for so many states and links."""
    return 2 * (_LINKS_SIZE + rows + n_links * (STATES + 1)) + 3 * rows + STATES + 96


@inline
def _whole_panels(n: int) -> int:
    return max(n + -n % STATES, STATES)


@macro
def _columns(tile: Tile) -> Indices:
    """The column that each state of the tile's graph reads."""
    firsts, n = tile.job.inputs.own.first_states, tile.order[0]
    return part_of(tile.job.inputs.own.columns, firsts[n], firsts[n + 1] - firsts[n])


@macro
def _new_indices(room: _Room, n: int) -> Indices:
    return array_at(reserve(room, n, np.intp).ctypes.data, n, np.uint32)


@kernel
def _drop_repeated_columns(tile: Tile, latest: Ints, room: _Room) -> None:
    """List the columns with few repeats, so that states with one class share an exponential.

    `latest` is a hash table of places in the list. A collision only leaves a repeat there.
    """
    columns, n = _columns(tile), 0
    listed, places = _new_indices(room, len(columns)), _new_indices(room, len(columns))
    for slot in range(len(latest)):
        latest[slot] = -1
    for i in range(len(columns)):
        slot = columns[i] % np.uint32(len(latest))
        if latest[slot] < 0 or listed[latest[slot]] != columns[i]:
            latest[slot], listed[n] = n, columns[i]
            n += 1
        places[i] = latest[slot]
    tile.own_columns, tile.own_places = part_of(listed, 0, n), places


@kernel
def _band(tile: Tile, arcs: Links, peak: float, link_of: Ints, room: _Room) -> int:
    """Group the graph's arcs into bands. Returns the address of their `Links`.

    A link's source is where its band begins, plus STATES so that it is not negative.
    """
    first, k = tile.job.inputs.own.first_states[tile.order[0]], len(_columns(tile))
    n_panels, n_links = tile.rows // STATES, 0
    most = min(int(np.intp(arcs.bounds[first + k] - arcs.bounds[first])), n_panels * (k + STATES))
    address = reserve(room, _LINKS_SIZE, np.float64).ctypes.data
    bounds, sources = _new_indices(room, n_panels + 1), _new_indices(room, most)
    weights = reserve(room, most * STATES, np.float64)
    for source in range(len(link_of)):
        link_of[source] = -1
    for panel in range(n_panels):
        bounds[panel] = n_before = n_links
        for place in range(min(STATES, k - panel * STATES)):
            state = first + panel * STATES + place
            for arc in range(arcs.bounds[state], arcs.bounds[state + 1]):
                source = int(np.intp(arcs.sources[arc])) - place + STATES
                if link_of[source] < n_before:
                    link_of[source], sources[n_links] = n_links, source
                    fill(rest(weights, n_links * STATES), STATES, -np.inf)
                    n_links += 1
                weights[link_of[source] * STATES + place] = arcs.weights[arc] - peak
    bounds[n_panels] = n_links
    links = _links_at(address)
    links.bounds, links.sources = bounds, sources
    links.weights = part_of(weights, 0, n_links * STATES)
    return int(np.intp(address))


@Callback
def load_graph(tile: Tile) -> None:
    """Set the tile's rows, its start, its end and its links."""
    variant, own, room = tile.variant, tile.job.inputs.own, _new_room()
    first, k, arcs = own.first_states[tile.order[0]], len(_columns(tile)), own.into
    tile.rows = _whole_panels(k)
    load_ends_of(variant, tile, k, first)
    n_arcs = np.intp(arcs.bounds[first + k] - arcs.bounds[first])
    peak = largest_of(tile, part_of(arcs.weights, np.intp(arcs.bounds[first]), n_arcs))
    tile.log_scale[0] += (tile.lengths[0] - 1) * peak

    room.free_address = tile.own_memory.ctypes.data
    link_of = reserve(room, tile.rows + STATES, np.intp)
    tile.own_columns = _columns(tile)
    if variant.semiring == SCALED:
        _drop_repeated_columns(tile, link_of, room)
    tile.own_into = _links_at(_band(tile, arcs, peak, link_of, room))
    to_semiring(variant, tile.own_into.weights, len(tile.own_into.weights))
    if variant.semiring == MAX:  # Viterbi goes back along single arcs.
        tile.own_back = back = _links_at(room.free_address)
        back.bounds, back.sources, back.weights = (
            rest(arcs.bounds, first),
            arcs.sources,
            arcs.weights,
        )
    elif tile.job.program.goes_back:
        tile.own_back = _links_at(_band(tile, own.back, peak, link_of, room))
        to_semiring(variant, tile.own_back.weights, len(tile.own_back.weights))


@macro
def _flat(table: Any, size: int, dtype: Any) -> Any:
    return array_at(table.ctypes.data, size, dtype)


@Callback
def gather_scores(tile: Tile) -> None:
    """Copy `tile.own_columns` to `tile.likelihoods`. It is compiled for the table's dtype."""
    table, columns, rows = tile.job.inputs.values.table, tile.own_columns, tile.rows
    last_panel = _whole_panels(len(columns)) - STATES
    n_steps, width = table.shape
    scores = _flat(table, n_steps * width, tile.dtype)
    for s in range(tile.steps):
        source = rest(scores, (tile.begins[0] + tile.t0 + s) * width)
        target = rest(tile.likelihoods, s * rows)
        for i in range(STATES):
            target[np.uintp(last_panel + i)] = -np.inf
        for i in range(len(columns)):
            target[np.uintp(i)] = source[columns[np.uintp(i)]]


@Callback
def check_scores(tile: Tile) -> None:
    """Refuse NaN and +inf. In the SCALED semiring, also make likelihoods whose largest is one."""
    variant, places, exponentials = tile.variant, tile.own_places, tile.gamma
    worst, magnitude = panel_of(variant, 0.0), row_of(variant, 0.0)
    n_scores = _whole_panels(len(tile.own_columns))
    for s in range(tile.steps):
        scores, largest = rest(tile.likelihoods, s * tile.rows), panel_of(variant, -np.inf)
        for at in range(0, n_scores, variant.states):
            x = load_panel(variant, scores, at)
            largest, worst = maximum(x, largest), where(x <= LARGEST_SCORE, worst, 1.0)
        shift = peak_of(variant, largest)
        magnitude = magnitude + excess(maximum(shift, 0.0))
        if variant.semiring == SCALED:
            shift = where(shift > -np.inf, shift, 0.0)
            store_row(variant, tile.folded_shifts, s, shift)
            for at in range(0, n_scores, variant.states):
                store_panel(variant, exponentials, at, exp(load_panel(variant, scores, at) - shift))
            store_panel(variant, scores, tile.rows - STATES, panel_of(variant, 0.0))
            for i in range(len(places)):
                scores[np.uintp(i)] = exponentials[places[np.uintp(i)]]
    add_magnitude(variant, tile, magnitude)
    if any_lane(worst > 0.0):
        refuse(tile)


@Callback
def write_by_column(tile: Tile) -> None:
    """Write the block's posteriors, added up by column. It is compiled for the result's dtype."""
    table, columns = tile.job.results.table, _columns(tile)
    width, results = tile.job.inputs.values.table.shape[1], _flat(table, len(table), tile.dtype)
    block = part_of(results, (tile.begins[0] + tile.t0) * width, tile.steps * width)
    for cell in range(len(block)):
        block[cell] = 0.0
    # With the steps in the inner loop, no addition has to wait for the one before.
    for i in range(len(columns)):
        target, gamma = rest(block, np.intp(columns[i])), rest(tile.gamma, i)
        for s in range(tile.steps):
            target[np.uintp(s * width)] += gamma[np.uintp(s * tile.rows)]
