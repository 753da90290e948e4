"""What Python hands to a sweep. An optional array is empty when it is not wanted."""

from typing import NamedTuple

from .families.protocol import Parts
from .machine.structs import AnyTable, Floats, Indices, Ints

NEXT_WORKER, NEXT_SHARE, STOPPED, TROUBLE, CAME_LATE, N_SIGNALS = range(6)
"""Places in `Job.signals`. TROUBLE is REFUSED, or the size of the arena that the job needs."""

REFUSED = -1


class Links(NamedTuple):
    """A matrix without its zeros. Block b of its rows has the links bounds[b]:bounds[b + 1]."""

    bounds: Indices
    sources: Indices
    """The column of each link."""
    weights: Floats
    """Its entry in each row of the block."""
    cells: Indices
    """Where each weight is in the flat transition matrix; K * K for padding."""


class Chain(NamedTuple):
    """The Markov chain, in the algebra and the layout of one `Way`."""

    n_states: int
    rows: int
    """n_states, padded to whole blocks with states that are never entered."""
    lanes: int
    zero: float
    start: Floats
    end: Floats
    into: Links
    back: Links
    """The transpose, for beta. For Viterbi, each state's predecessors."""
    small: Floats
    """For Viterbi on few states: each row of the matrix, as a table for `look_up`."""
    stopping: Floats
    """With a matrix for each move: what each of its rows must lack of 1."""


class Emitter(NamedTuple):
    """The emission: one family after another, over consecutive columns."""

    parts: Parts
    tables: Floats
    scratch_rows: int
    workspace_rows: int
    width: int
    is_plain: bool
    """Whether the tables give probabilities, not logarithms."""


class Program(NamedTuple):
    """The addresses of the stages to run, and how many steps they take at a time."""

    advance: Ints
    """On each block going forward, and again if its alpha was not kept."""
    record: Ints
    """After those, the first time only."""
    close: Ints
    """Once every sequence of the tile has ended."""
    retreat: Ints
    """On each block going backward."""
    is_shifted: bool
    """Whether each step's largest log-likelihood is taken out of the frames."""
    keeps_frames: bool
    """Whether the way back needs them."""
    keeps_features: bool
    block: int
    segment: int
    """The steps of alpha that the workers keep between them, at least."""


class Source(NamedTuple):
    """A user's array, where it lies, and the variant of `reading.reader` for its dtype."""

    reader: int
    table: AnyTable


class Pieces(NamedTuple):
    """The sequences, or stretches of them, that lanes take up."""

    begins: Ints
    lengths: Ints
    order: Ints
    """The pieces to run, with like lengths together."""
    shares: Ints
    """Bounds in `order` of the shares that workers take; each has its own counts."""
    weights: Floats
    entries: Floats
    """(n, K): alpha before the piece, with a peak of one; NaN where a sequence starts."""
    exits: Floats
    """(n, K): beta at its last step, likewise; NaN where a sequence ends."""
    first_moves: Ints
    """The index of the move out of the piece's first step."""


class Results(NamedTuple):
    scores: Floats
    """Log-likelihoods; NaN where the guard does not trust the scaled recursion."""
    finals: Floats
    """(n, K): alpha at the last step, with a peak of one."""
    heads: Floats
    """(n, K): beta before the first step."""
    table: Floats
    paths: Ints
    counts: Floats
    """For each share: first states, last states, links, then the emission's sums."""
    counts_size: int


class Job(NamedTuple):
    chain: Chain
    emitter: Emitter
    program: Program
    values: Source
    hints: Source
    """Labels, or posteriors to count with."""
    moves: Floats
    """A flat transition matrix for each move."""
    pieces: Pieces
    results: Results
    arena: Floats
    """Working memory, split evenly among the workers."""
    workers: int
    signals: Ints
