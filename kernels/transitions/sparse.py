"""Stages for sparse chains, and for chains with more hidden states than visible ones.

Hidden state h emits as the visible state h % n_visible. So the first rows of a vector stand for the
visible states, and the families and the results need only those rows.
"""

import math

import numpy as np

from ..driver.tile import Tile, fill
from ..machine.arrays import array_at, rest
from ..machine.jit import Callback
from ..machine.simd import load, store
from ..recursions.variants import SCALED


@Callback
def spread_likelihoods(tile: Tile) -> None:
    """Copy each visible state's likelihood to its other hidden states."""
    k, likelihoods = tile.n_visible, tile.folded_likelihoods
    if tile.job.chain.n_ages == 1:
        return
    for s in range(tile.depth):
        for i in range(s * tile.rows, s * tile.rows + k):
            likelihood = load(likelihoods, i)
            for age in range(1, tile.job.chain.n_ages):
                store(likelihoods, i + age * k, likelihood)


@Callback
def gather_output(tile: Tile) -> None:
    """Add each hidden state's probability to its visible state's."""
    chain, k = tile.job.chain, tile.n_visible
    if chain.n_ages == 1:
        return
    for s in range(tile.steps):
        vector = rest(tile.output, s * tile.rows * chain.lanes)
        for i in range(k):
            if chain.lanes == 1:
                number = 0.0
                for age in range(chain.n_ages):
                    number += vector[np.uintp(i + age * k)]
                vector[i] = number
            else:
                row = load(vector, i)
                for age in range(1, chain.n_ages):
                    row = row + load(vector, i + age * k)
                store(vector, i, row)


@Callback
def write_pairs(tile: Tile) -> None:
    """Write xi between the visible states. Only links are visited, as most cells are zero."""
    variant, into, k = tile.variant, tile.job.chain.into, tile.n_visible
    lanes, states, results = variant.lanes, variant.states, tile.job.results.table
    table = array_at(results.ctypes.data, len(results), np.float64)
    for lane in range(lanes):
        first = 1 if tile.t0 == 0 and tile.opens[lane] else 0
        for s in range(first, min(tile.steps, tile.lengths[lane] - tile.t0)):
            transition = tile.begins[lane] + tile.transition_offsets[lane] + tile.t0 + s
            pairs, at = rest(table, transition * k * k), s * tile.rows * lanes + lane
            fill(pairs, k * k, 0.0)
            for j in range(tile.job.chain.n_states):
                ahead, panel = tile.ahead[at + j * lanes], j // states
                for link in range(into.bounds[panel], into.bounds[panel + 1]):
                    i = np.intp(into.sources[link])
                    weight = into.weights[link * states + j % states]
                    alpha = tile.alpha[at + i * lanes]
                    if variant.semiring == SCALED:
                        pairs[i % k * k + j % k] += alpha * weight * ahead
                    else:
                        pairs[i % k * k + j % k] += math.exp(min(alpha + weight + ahead, 0.0))
