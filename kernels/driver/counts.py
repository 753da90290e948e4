"""Each share's counts, and their total.

Shares are added up in a fixed tree, so the total does not depend on which worker takes which.
A row that has been added to another is used again, so a few workers touch only a few rows.
"""

from numba.extending import register_jitable

from ..machine.arrays import rest
from ..machine.cpu import add_atomically
from ..machine.jit import inline
from .tile import Tile, fill


@register_jitable(_nrt=False)
def offsets(rows: int, n_transition_sums: int) -> tuple[int, int, int]:
    """Return where the end counts, transition sums and emission sums begin in a row of counts.

    The start counts come first, at offset 0.
    """
    return rows, 2 * rows, 2 * rows + n_transition_sums


@inline
def _take_row(tile: Tile, share: int) -> int:
    """Return a free row of `shares.counts`. The first share always gets row 0.

    A worker's spare rows form a linked list: the first cell of each holds the index of the next.
    """
    shares, row = tile.job.shares, tile.spare_row
    if share == 0:
        return 0
    if row == 0:
        return add_atomically(shares.arrivals, 0, 1) + 1
    tile.spare_row = int(shares.counts[row * shares.pitch])
    return row


@inline
def open_counts(tile: Tile, share: int) -> None:
    """Give the share a zeroed row of counts, and point the tile's sums into that row."""
    shares, row = tile.job.shares, _take_row(tile, share)
    shares.rows[share] = row
    counts = rest(shares.counts, row * shares.pitch)
    fill(counts, shares.pitch, 0.0)
    ends, transitions, emission = offsets(tile.rows, tile.job.chain.n_sums)
    tile.start_counts = counts
    tile.end_counts = rest(counts, ends)
    tile.transition_sums = rest(counts, transitions)
    tile.emission_sums = rest(counts, emission)


@inline
def merge_counts(tile: Tile, share: int) -> None:
    """Add a finished share into the tree. The later of two branches to finish adds them up."""
    shares = tile.job.shares
    n_shares, width = len(shares.bounds) - 1, 1
    while width < n_shares:
        left = share - share % (2 * width)
        right = left + width
        if right < n_shares:
            if add_atomically(shares.arrivals, right, 1) == 0:
                return
            total = rest(shares.counts, shares.rows[left] * shares.pitch)
            part = rest(shares.counts, shares.rows[right] * shares.pitch)
            for i in range(shares.pitch):
                total[i] += part[i]
            part[0], tile.spare_row = tile.spare_row, shares.rows[right]
        width *= 2
