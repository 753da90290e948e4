"""What Python hands to a sweep. An optional array is empty when it is not wanted."""

from typing import NamedTuple

from .families.protocol import Parts
from .structs import Floats, Indices, Ints

NEXT_WORKER, NEXT_SHARE, STOPPED, REFUSED, ARENA_NEEDED, N_SIGNALS = range(6)
"""Places in `Job.signals`."""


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


class Emitter(NamedTuple):
    """The emission: one family after another, over consecutive columns."""

    parts: Parts
    tables: Floats
    scratch_rows: int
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
    block: int
    segment: int
    """The steps of alpha that fit in cache, and so the least distance between checkpoints."""


class Source(NamedTuple):
    """A user's 2-D array of any dtype, where it lies. Strides count elements."""

    reader: int
    address: int
    n_rows: int
    width: int
    row_stride: int
    column_stride: int


class Pieces(NamedTuple):
    """The sequences, or stretches of them, that lanes take up."""

    begins: Ints
    lengths: Ints
    order: Ints
    """The pieces to run, longest first."""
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
