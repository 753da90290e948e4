"""What Python hands to a sweep.

An array that a job has no use for is left at its empty default. Nothing looks at its length:
a flag or the program's stages say whether it is read.
"""

from typing import NamedTuple

import numpy as np

from ..families.protocol import PartRecords
from ..machine.structs import AnyArray, AnyTable, Flags, Floats, Indices, Ints

NO_FLOATS, NO_INTEGERS, NO_FLAGS = np.empty(0), np.empty(0, np.intp), np.empty(0, bool)

N_SIGNALS = 11
NEXT_WORKER, NEXT_SHARE, STOPPED, TROUBLE, CAME_LATE = range(5)
"""Places in `Launch.signals`. TROUBLE is REFUSED, or the size of the arena that the job needs."""
CONDUCTOR, ROUND, ROUND_WORK, ROUND_LAUNCH, HELPERS, IS_OVER = range(5, N_SIGNALS)
"""More, for cutting/rounds.py."""

REFUSED = -1


class Links(NamedTuple):
    """A matrix without its zeros. Panel p of its rows has the links bounds[p]:bounds[p + 1]."""

    bounds: Indices
    sources: Indices
    """The column of each link."""
    weights: Floats
    """Its entry in each row of the panel."""
    is_back: bool = False
    """For a product that needs no links: whether these are `Chain.back`."""


class Pool(NamedTuple):
    """A chain that stays or jumps. See recursions/pool.py."""

    n_weights: int = 0
    """How many stays and jumps a step has: 1 or `Chain.rows`; 0 for any other chain."""
    rates: Floats = NO_FLOATS
    targets: Floats = NO_FLOATS


class Ages(NamedTuple):
    """A semi-Markov chain. See recursions/ages.py."""

    pitch: int = 0
    """The length of a row of `jumps`, in whole panels."""
    owners: Ints = NO_INTEGERS
    """Each hidden state's visible state."""
    staying: Floats = NO_FLOATS
    leaving: Floats = NO_FLOATS
    jumps: Floats = NO_FLOATS


class MatrixMaker(NamedTuple):
    """Transitions that differ from move to move. See transitions/protocol.py."""

    fill: int = 0
    count: int = 0  # type: ignore[assignment]
    table: Floats = NO_FLOATS
    width: int = 0
    """The covariates of a move."""
    scratch_rows: int = 0
    per_transition: bool = False
    """Whether the covariates have a row for each move, not for each step."""


class Chain(NamedTuple):
    """The Markov chain, in the semiring and the layout of one `Variant`."""

    n_states: int
    rows: int
    """n_states, padded to whole panels with states that are never entered."""
    lanes: int
    in_logs: bool
    start: Floats
    end: Floats
    into: Links
    """The moves into each state, for alpha."""
    back: Links
    """The moves out of each, for beta. For Viterbi, the moves into each single state."""
    n_sums: int
    """The numbers that the counts of the transitions take."""
    is_small: bool = False
    small: Floats = NO_FLOATS
    """For Viterbi, if `is_small`: each row of the matrix, as a table for `look_up`."""
    varies: bool = False
    maker: MatrixMaker = MatrixMaker()
    """If the chain `varies`, this makes the weights, and the links only say where they are."""
    pool: Pool = Pool()
    n_ages: int = 1
    """The hidden states for each visible one. See transitions/sparse.py."""
    ages: Ages = Ages()


class Emitter(NamedTuple):
    """The emission: one family after another, over consecutive columns."""

    parts: PartRecords
    tables: Floats
    scratch_rows: int
    workspace_rows: int
    width: int
    is_plain: bool
    """Whether the tables give probabilities, not logarithms."""


class Program(NamedTuple):
    """The addresses of the stages to run."""

    advance: Ints
    """On each block going forward, and again if its alpha was not kept."""
    record: Ints
    """After those, the first time only."""
    close: Ints
    """Once every piece of the tile has ended."""
    retreat: Ints
    """On each block going backward."""
    goes_back: bool
    counts: bool
    is_shifted: bool
    """Whether each step's largest log-likelihood is taken out of its likelihoods."""
    keeps_likelihoods: bool
    """Whether the way back needs them."""
    makes_transfers: bool = False


class Spans(NamedTuple):
    """How many steps a sweep takes, and keeps, at a time. None changes a result."""

    block: int
    segment: int
    """The steps of alpha that workers keep between them for the way back, at least."""
    short_segment: int
    """The same if most steps will be taken twice anyway."""
    sharers: int
    """The most workers that share a segment's cache."""
    own_segment: int = 0
    """What each keeps however many they are, because the steps are dear."""


class Input(NamedTuple):
    """A user's array, where it lies, and the variant of `reading.reader` for its dtype."""

    reader: int = 0
    table: AnyTable = np.empty((0, 0))


class Inputs(NamedTuple):
    values: Input
    labels: Input = Input()
    covariates: Input = Input()
    posteriors: Input = Input()
    """To count with, in place of the trellis's."""


class Pieces(NamedTuple):
    """The sequences, or stretches of them, that lanes take up."""

    begins: Ints
    lengths: Ints
    is_weighted: bool = False
    weights: Floats = NO_FLOATS
    numbers_transitions: bool = False
    transition_offsets: Ints = NO_INTEGERS
    """In a table with a row for each move, the move into row r of the values is r + this."""
    are_cut: bool = False
    """If not, each is a whole sequence, and the rest is not read."""
    opens: Flags = NO_FLAGS
    """Whether the piece starts its sequence."""
    closes: Flags = NO_FLAGS
    alpha_in: Floats = NO_FLOATS
    """(n, K): alpha before a piece that does not open its sequence, with a peak of one."""
    beta_in: Floats = NO_FLOATS
    """(n, K): beta at the last step of one that does not close it, likewise."""


class Paths(NamedTuple):
    """For the tasks that find several paths of each sequence."""

    n: int = 0
    states: Ints = NO_INTEGERS
    """(T, n): the result."""
    uniforms: Floats = NO_FLOATS
    """(T, n): see recursions/drawing.py."""
    losses: Floats = NO_FLOATS
    """(N, 2, n): see recursions/ranking.py."""


class Results(NamedTuple):
    scores: Floats
    """Each piece's log-likelihood, or Viterbi's log-probability."""
    underflowed: Flags
    """Whether the guard distrusts the piece's results. It then adds nothing to the counts."""
    magnitudes: Floats
    """The total size of the large logarithms that were rounded: see `guard.COARSE`."""
    table: AnyArray = NO_FLOATS
    """Flat, with a row for each step or move, in the dtype that its stage was compiled for."""
    wants_alpha: bool = False
    alpha_out: Floats = NO_FLOATS
    """(n, K): alpha at the last step, with a peak of one."""
    wants_beta: bool = False
    beta_out: Floats = NO_FLOATS
    """(n, K): beta before the first step, likewise."""
    paths: Paths = Paths()
    wants_gains: bool = False
    beta_gains: Floats = NO_FLOATS
    """The logarithm of what `beta_out` has been divided by."""
    transfers: Floats = NO_FLOATS
    """(n, K, K): see cutting/transfers.py."""


class Shares(NamedTuple):
    """The runs of whole tiles that workers take. Each has its own counts."""

    order: Ints
    """The pieces to run, with like lengths together."""
    bounds: Ints
    """Where each share begins in `order`."""
    longest: int
    """No piece is longer."""
    counts: Floats = NO_FLOATS
    """A row for each share: see counts.py. The sweep leaves their total in the first."""
    pitch: int = 0
    arrivals: Ints = NO_INTEGERS
    """A zero for each share, for merging the counts. The first counts the rows taken."""
    rows: Ints = NO_INTEGERS
    """Room for the row that each share's counts are in."""


class Models(NamedTuple):
    """For a job in which each piece has a model of its own. See kernels/lanes."""

    parameters: Floats = NO_FLOATS
    """A row for each model."""
    pitch: int = 0
    places: Ints = NO_INTEGERS
    """For each piece: its model, its first row of `features`, and whether a value is missing."""
    features: Floats = NO_FLOATS
    sums: Floats = NO_FLOATS
    """The result: a row for each piece."""
    n_sums: int = 0


NO_PROGRAM = Program(NO_INTEGERS, NO_INTEGERS, NO_INTEGERS, NO_INTEGERS, False, False, False, False)
NO_LATTICE, ALPHA_LATTICE, BETA_LATTICE = range(3)


class Cutting(NamedTuple):
    """How to cut the job's sequences into pieces. See cutting/solve.py."""

    solve: int = 0
    """The addresses of kernels, as are the next three."""
    guess: int = 0
    work: int = 0
    shift: int = 0
    guess_alpha: Program = NO_PROGRAM
    guess_beta: Program = NO_PROGRAM
    maximises: bool = False
    lattice: int = NO_LATTICE
    first_probe: int = 0
    """The steps before probes are first compared; 0 to take the longest warm-up on trust."""
    longest_warm_up: int = 0
    least_piece: int = 0
    warm_ups_a_piece: int = 0
    """Pieces are at least this long, in steps and in warm-ups, if they fill the least tiles."""
    least_tiles: int = 1
    most_tiles: int = 1
    most_shares: int = 1
    most_reruns: int = 0
    """Times the whole length that pieces may be run again."""
    is_solved: Flags = NO_FLAGS
    """One flag: the result. It stays false if cutting does not pay after all."""


class Job(NamedTuple):
    chain: Chain
    emitter: Emitter
    program: Program
    spans: Spans
    inputs: Inputs
    pieces: Pieces
    results: Results
    shares: Shares
    models: Models = Models()
    is_cut: bool = False
    cutting: Cutting = Cutting()


class Launch(NamedTuple):
    """A job, and what its workers have in common."""

    job: Job
    arena: Floats
    """Working memory, split evenly among the workers."""
    workers: int
    signals: Ints
