"""What Python hands to a sweep.

An array that a job has no use for is left at its empty default. Kernels never test such an array's
length: a flag or the program's stages say whether it is read.
"""

from typing import NamedTuple

import numpy as np

from ..families.protocol import PartRecords
from ..machine.arrays import AnyArray, AnyTable, Flags, Floats, Indices, Ints

NO_FLOATS, NO_INTEGERS, NO_FLAGS = np.empty(0), np.empty(0, np.intp), np.empty(0, bool)
NO_INDICES = np.empty(0, np.uint32)

N_SIGNALS = 11
NEXT_WORKER, NEXT_SHARE, STOPPED, STATUS, CAME_LATE = range(5)
"""Indices into `Launch.signals`. STATUS is 0 for success, REFUSED for invalid data, or the size of
the arena that the job needs. CAME_LATE is set by a worker that found no work left."""
CONDUCTOR, ROUND, ROUND_WORK, ROUND_LAUNCH, HELPERS, IS_OVER = range(5, N_SIGNALS)
"""The indices of the signals that a job which is cut also uses. See cutting/rounds.py."""

REFUSED = -1


class Links(NamedTuple):
    """A matrix without its zeros. Panel p of its rows has the links bounds[p]:bounds[p + 1]."""

    bounds: Indices
    sources: Indices
    """The column of each link."""
    weights: Floats
    """For each link, the column's entry in each row of the panel."""
    is_back: bool = False
    """For a product that needs no links: whether these are `Chain.back`."""


class Pool(NamedTuple):
    """A chain that stays or jumps. See recursions/pool.py."""

    n_weights: int = 0
    """The number of stay weights, and of jump weights, in a step: 1 or `Chain.rows`. It is 0 for
    any other kind of chain."""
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
    """The kernels that make a transition matrix for each step. See transitions/protocol.py."""

    fill: int = 0
    count: int = 0  # type: ignore[assignment]
    table: Floats = NO_FLOATS
    width: int = 0
    """The number of covariates of one transition."""
    scratch_rows: int = 0
    per_transition: bool = False
    """Whether the covariates have a row for each transition, not for each step."""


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
    """The transitions into each state, for alpha."""
    back: Links
    """The transitions out of each state, for beta. For Viterbi, the transitions into each state, in
    panels of one state."""
    n_sums: int
    """The length of the array of transition counts."""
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
    own_size: int = 0
    """The length of `Tile.own_memory`."""


class Emitter(NamedTuple):
    """The emission, as a list of families that each cover consecutive columns of the data."""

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
    """Run on each block in the forward pass, and again in the backward pass if the block's alpha
    was not kept."""
    record: Ints
    """Run on each block after `advance`, in the forward pass only."""
    close: Ints
    """Run once, when every piece of the tile has ended."""
    retreat: Ints
    """Run on each block in the backward pass."""
    goes_back: bool
    counts: bool
    is_shifted: bool
    """Whether each step's largest log-likelihood is taken out of its likelihoods."""
    keeps_likelihoods: bool
    """Whether the likelihoods are kept for the backward pass."""
    makes_transfers: bool = False
    open: Ints = NO_INTEGERS
    """Run once, before the first block of a tile."""


class Spans(NamedTuple):
    """How many steps a sweep processes, and keeps, at a time.

    Only `block` can change a result, and only by rounding.
    """

    block: int
    segment: int
    """The least number of steps of alpha kept for the backward pass, in total over the workers that
    share a cache."""
    short_segment: int
    """Replaces `segment` for pieces so long that most steps must be computed twice anyway."""
    sharers: int
    """The most workers among which `segment` is divided."""
    own_segment: int = 0
    """The steps that each worker keeps however many workers there are, because recomputing a step
    is expensive."""


class Input(NamedTuple):
    """A user's array, not copied, and the address of the `reading.reader` for its dtype."""

    reader: int = 0
    table: AnyTable = np.empty((0, 0))


NO_INPUT = Input()
NO_LINKS = Links(NO_INDICES, NO_INDICES, NO_FLOATS)


class OwnChains(NamedTuple):
    """The log-weights of a chain for each sequence. See kernels/own.

    A pitch is the distance from one sequence's numbers to the next's. It is 0 if they share them.
    """

    starts: Floats = NO_FLOATS
    start_pitch: int = 0
    ends: Floats = NO_FLOATS
    end_pitch: int = 0
    matrices: Floats = NO_FLOATS
    matrix_pitch: int = 0
    xi: Floats = NO_FLOATS
    """A result: each sequence's xi, for each step or added up, as its matrices are."""
    xi_pitch: int = 0

    first_states: Ints = NO_INTEGERS
    """For graphs: where each one's states begin in `starts`, `ends`, `columns` and the bounds."""
    columns: Indices = NO_INDICES
    into: Links = NO_LINKS
    """The arcs into each state, with the states numbered within their graph."""
    back: Links = NO_LINKS


class Inputs(NamedTuple):
    values: Input
    labels: Input = NO_INPUT
    covariates: Input = NO_INPUT
    posteriors: Input = NO_INPUT
    """Posteriors from the caller, under which the emission's sums are computed."""
    own: OwnChains = OwnChains()


class Pieces(NamedTuple):
    """The sequences, or stretches of sequences, that a job runs. Each takes one lane."""

    begins: Ints
    lengths: Ints
    is_weighted: bool = False
    weights: Floats = NO_FLOATS
    numbers_transitions: bool = False
    transition_offsets: Ints = NO_INTEGERS
    """In a table with a row for each transition, the transition into row r of the values is in row
    r + the piece's offset."""
    are_cut: bool = False
    """If false, each piece is a whole sequence, and the fields below are not read."""
    opens: Flags = NO_FLAGS
    """Whether the piece starts its sequence."""
    closes: Flags = NO_FLAGS
    """Whether the piece ends its sequence."""
    alpha_in: Floats = NO_FLOATS
    """(n, K): alpha before a piece that does not open its sequence, with a peak of one."""
    beta_in: Floats = NO_FLOATS
    """(n, K): beta at the last step of a piece that does not close its sequence, with a peak of
    one."""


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
    """The arrays that a sweep writes."""

    scores: Floats
    """Each piece's log-likelihood, or Viterbi's log-probability."""
    underflowed: Flags
    """Whether the piece failed the guard's checks. Such a piece adds nothing to the counts."""
    magnitudes: Floats
    """The total size of the large logarithms that were rounded: see `guard.COARSE`."""
    table: AnyArray = NO_FLOATS
    """Flat, with a row for each step or transition, in the dtype that the writing stage was
    compiled for."""
    wants_alpha: bool = False
    alpha_out: Floats = NO_FLOATS
    """(n, K): alpha at the last step, with a peak of one."""
    wants_beta: bool = False
    beta_out: Floats = NO_FLOATS
    """(n, K): beta before the first step, with a peak of one."""
    paths: Paths = Paths()
    wants_gains: bool = False
    beta_gains: Floats = NO_FLOATS
    """The logarithm of what `beta_out` has been divided by."""
    transfers: Floats = NO_FLOATS
    """(n, K, K): see cutting/transfers.py."""


class Shares(NamedTuple):
    """The runs of whole tiles that workers take. Each has its own counts."""

    order: Ints
    """The indices of the pieces to run, with similar lengths together."""
    bounds: Ints
    """Where each share begins in `order`."""
    longest: int
    """An upper bound on the length of a piece."""
    counts: Floats = NO_FLOATS
    """A row for each share: see counts.py. The sweep leaves their total in the first."""
    pitch: int = 0
    """The length of a row of `counts`."""
    arrivals: Ints = NO_INTEGERS
    """An atomic counter for each share, initially zero, which says whether a branch of the merging
    tree has finished. Entry 0 instead counts the rows of `counts` that have been taken."""
    rows: Ints = NO_INTEGERS
    """Filled by the sweep: the row of `counts` that each share uses."""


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
    """`solve`, `guess`, `work` and `shift` are the addresses of kernels."""
    guess: int = 0
    work: int = 0
    shift: int = 0
    guess_alpha: Program = NO_PROGRAM
    guess_beta: Program = NO_PROGRAM
    maximises: bool = False
    lattice: int = NO_LATTICE
    first_probe: int = 0
    """The steps after which probes are first compared. With 0, there are no probes and
    `longest_warm_up` is used."""
    longest_warm_up: int = 0
    least_piece: int = 0
    warm_ups_a_piece: int = 0
    """A piece is at least `least_piece` steps and this many warm-ups long, unless shorter pieces
    are needed to fill `least_tiles` tiles."""
    least_tiles: int = 1
    most_tiles: int = 1
    most_shares: int = 1
    most_reruns: int = 0
    """The limit on running pieces again, as a multiple of the total length."""
    is_solved: Flags = NO_FLAGS
    """One flag, which the kernel sets on success. It stays false if cutting is abandoned."""


class Job(NamedTuple):
    """Everything that a sweep needs: the model, the stages, the data and the result arrays."""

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
