"""Drawing symbols, each from its own row of a table."""

import numpy as np

from ..machine.cpu import choose
from ..machine.jit import Entry
from ..machine.structs import Floats, Ints


@Entry
def draw(bounds: Floats, width: int, rows: Ints, uniforms: Floats, symbols: Ints) -> None:
    """The first symbol whose cumulative probability is over the uniform, by bisection."""
    for t in range(len(rows)):
        origin = rows[t] * width
        at, left = origin, width
        while left > 1:
            half = left >> 1
            at = choose(bounds[np.uintp(at + half - 1)] <= uniforms[t], at + half, at)
            left -= half
        symbols[t] = at - origin
