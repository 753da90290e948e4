"""Drawing paths from the posterior, last state first.

    P(state t is i | state t + 1 is j, x) is proportional to alpha[t, i] * transitions[i, j]

`results.table` holds a uniform number for each cell of `results.paths`, so that the draws do not
depend on the route or on the threads.
"""

import math

import numpy as np

from .jit import Callback, inline
from .paths import list_choices, paths_wanted, steps_to_choose
from .structs import rest
from .tile import Tile
from .ways import LOG


@inline
def _accumulate(tile: Tile, n: int) -> float:
    weights, peak, total = tile.gamma, -np.inf, 0.0
    if tile.way.algebra == LOG:
        for c in range(n):
            peak = max(peak, weights[c])
    for c in range(n):
        total += math.exp(weights[c] - peak) if tile.way.algebra == LOG else weights[c]
        weights[c] = total
    return total


@Callback
def draw(tile: Tile) -> None:
    """Lane by lane, through each state's list of predecessors."""
    n, results, sums = paths_wanted(tile), tile.job.results, tile.gamma
    for lane in range(tile.way.lanes):
        for t in steps_to_choose(tile, lane):
            at, is_last = (tile.begins[lane] + t) * n, t == tile.lengths[lane] - 1
            row, uniforms = rest(results.paths, at), rest(results.table, at)
            listed, n_choices, total = -1, 0, 0.0
            for path in range(n):
                after = 0 if is_last else row[n + path]
                if after != listed:
                    listed, n_choices = after, list_choices(tile, lane, t, after)
                    total = _accumulate(tile, n_choices)
                target, chosen = uniforms[path] * total, 0
                for c in range(n_choices - 1):
                    chosen += sums[c] <= target
                row[path] = np.intp(tile.spare[chosen]) if n_choices else 0
