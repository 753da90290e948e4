"""Several sweeps, called rounds, in one launch.

The first worker is the *conductor*, which starts each round. The others are *helpers*, which take
shares of it. The conductor never waits for a helper that has not joined a round, so it can do the
whole job alone. The ROUND signal is odd while helpers may join, and HELPERS counts those that have
joined.
"""

# Kernels may set the fields of a named tuple.
# mypy: disable-error-code="misc"

from ..driver.job import (
    CAME_LATE,
    HELPERS,
    IS_OVER,
    NEXT_SHARE,
    NEXT_WORKER,
    ROUND,
    ROUND_LAUNCH,
    ROUND_WORK,
    STATUS,
    STOPPED,
    Pieces,
    Program,
    Results,
)
from ..machine.arrays import Ints, array_at
from ..machine.cpu import add_atomically, read_atomically, spin_pause
from ..machine.jit import inline, kernel
from ..machine.structs import address_of, call
from .state import Cut


@inline
def help_with_rounds(signals: Ints) -> None:
    """Join each round that the conductor starts, until the job is over."""
    if read_atomically(signals, IS_OVER):
        signals[CAME_LATE] = 1
    last_joined = waits = 0
    while not read_atomically(signals, IS_OVER):
        current = read_atomically(signals, ROUND)
        if current % 2 == 0 or current == last_joined:
            spin_pause(waits)
            waits += 1
            continue
        add_atomically(signals, HELPERS, 1)
        if read_atomically(signals, ROUND) == current:
            call(signals[ROUND_WORK], signals[ROUND_LAUNCH])
        add_atomically(signals, HELPERS, -1)
        last_joined, waits = current, 0


@inline
def _conduct(cut: Cut, work: int) -> None:
    """Open a round to the helpers, work on it, and wait for the helpers that joined."""
    signals = cut.round.signals
    signals[NEXT_WORKER] = signals[NEXT_SHARE] = 0
    if len(cut.round.job.shares.bounds) == 2:  # one share
        call(work, cut.round)
        return
    signals[ROUND_WORK], signals[ROUND_LAUNCH] = work, address_of(cut.round)
    add_atomically(signals, ROUND, 1)
    call(work, cut.round)
    add_atomically(signals, ROUND, 1)
    waits = 0
    while read_atomically(signals, HELPERS):
        spin_pause(waits)
        waits += 1


@kernel
def run_round(
    cut: Cut, work: int, program: Program, pieces: Pieces, results: Results, n: int
) -> bool:
    """Run the kernel at `work` on the first n pieces of `cut.order`.

    Returns False if the job has been stopped or has set a non-zero STATUS.
    """
    job, shares, lanes = cut.round.job, cut.round.job.shares, cut.whole.chain.lanes
    job.program, job.pieces, job.results = program, pieces, results
    n_tiles = (n + lanes - 1) // lanes
    n_shares = min(n_tiles, cut.whole.cutting.most_shares)
    for share in range(n_shares):
        cut.bounds[share], cut.arrivals[share] = share * n_tiles // n_shares * lanes, 0
    cut.bounds[n_shares] = n
    shares.bounds = array_at(cut.bounds.ctypes.data, n_shares + 1, cut.bounds.dtype)
    shares.order, shares.arrivals, shares.longest = cut.order, cut.arrivals, 1
    for i in range(n):
        shares.longest = max(shares.longest, pieces.lengths[cut.order[i]])
    _conduct(cut, work)
    return not (cut.round.signals[STATUS] or cut.round.signals[STOPPED])


@inline
def order_all(cut: Cut, n: int) -> int:
    """List pieces 0 to n - 1 for the next round, and return n."""
    for i in range(n):
        cut.order[i] = i
    return n
