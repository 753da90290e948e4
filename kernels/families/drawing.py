"""Drawing symbols, each from its own row of a table."""

import numpy as np

from ..machine.arrays import Floats, Ints
from ..machine.cpu import choose
from ..machine.jit import Entry, inline


@inline
def _search(bounds: Floats, width: int, row: int, uniform: float) -> int:
    """The first symbol whose cumulative probability is over the uniform, by bisection."""
    origin = row * width
    at, left = origin, width
    while left > 1:
        half = left >> 1
        at = choose(bounds[np.uintp(at + half - 1)] <= uniform, at + half, at)
        left -= half
    return at - origin


@Entry
def draw(bounds: Floats, width: int, rows: Ints, uniforms: Floats, symbols: Ints) -> None:
    """Draw symbols[t] from row rows[t] of `bounds`, whose rows are cumulative probabilities."""
    for t in range(len(rows)):
        symbols[t] = _search(bounds, width, rows[t], uniforms[t])


@Entry
def draw_after(
    bounds: Floats,
    width: int,
    n_contexts: int,
    first_contexts: Ints,
    lengths: Ints,
    states: Ints,
    uniforms: Floats,
    symbols: Ints,
) -> None:
    """Draw sequences of symbols, in which each symbol depends on the ones before it.

    In `bounds`, each state has a row for each context: the last few symbols, as the digits of a
    number.
    """
    t = 0
    for n in range(len(lengths)):
        context = first_contexts[n]
        for _ in range(lengths[n]):
            symbols[t] = _search(bounds, width, states[t] * n_contexts + context, uniforms[t])
            context = (context * width + symbols[t]) % n_contexts
            t += 1
