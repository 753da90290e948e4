"""A worker's state while it sweeps a tile: up to LANES pieces side by side, longest first.

Every stage takes a `Tile`. Trellis buffers are laid out [step][state][lane]. Each name has one
meaning, but names that are never in use together share memory: see `arena.py`.
"""

from typing import Any, ClassVar

from ..machine.jit import inline, kernel, macro
from ..machine.structs import Floats, Ints, allocator, rest
from ..recursions.variants import Variant, load_row
from .job import REFUSED, STOPPED, TROUBLE, Job


class Tile:
    """The fields come in groups. `arena.py` gives each its memory, and few files read most groups.

    | Group                   | Read by                                                       |
    |-------------------------|---------------------------------------------------------------|
    | The job                 | every stage                                                   |
    | The share's counts      | `counts.py`, and the stages that count                        |
    | The pieces              | `sweep.py`, `boundaries.py`, and the stages that score, guard |
    |                         | or write                                                      |
    | A vector for each lane  | `boundaries.py`, and the recursions where they turn back      |
    | The current block       | every recursion. A new task's stage needs little else         |
    | The families' block     | `io/`, and the stages that fold a lone piece                  |
    | The block's transitions | `transitions/`, and `product.py` and `xi.py` on their behalf  |
    | The products            | `recursions/pool.py`, `ages.py` and `transitions/jumping.py`  |
    | The transfers           | `cutting/transfers.py`                                        |
    | The segment             | `sweep.py` and `boundaries.py`                                |

    They are fields of one struct, as a nested one would put another load into every stage.
    """

    # The job.
    variant: ClassVar[Variant]
    """What the stage was compiled for."""
    dtype: ClassVar[Any]
    """The same for a stage that writes `results.table`, which is compiled for its dtype."""
    job: Job
    signals: Ints
    rows: int
    n_visible: int
    """The states that the families and the results know: all, unless the chain has ages."""
    free_address: int

    # The counts of the share that the tile is in.
    start_counts: Floats
    end_counts: Floats
    transition_sums: Floats
    emission_sums: Floats
    spare_row: int
    """A row of `shares.counts` that is free again, or 0."""

    # The tile's pieces: an entry for each lane. Truths are 1.0 and 0.0, for vector arithmetic.
    order: Ints
    live: int
    """How many of them the forward pass has yet to finish."""
    begins: Ints
    lengths: Ints
    transition_offsets: Ints
    shortest: int
    first_row: Floats
    """`begins` again."""
    last_step: Floats
    """`lengths - 1`."""
    opens: Floats
    closes: Floats
    weights: Floats
    log_scale: Floats
    """The logarithm of all that alpha has been divided by."""
    rounding: Floats
    """What that sum has dropped."""
    gain: Floats
    """What the current block's scales add to it."""
    steepest: Floats
    """The largest scale so far."""
    underflowed: Floats
    magnitude: Floats
    score: Floats
    log_beta_scale: Floats
    """The logarithm of all that beta has been divided by."""
    state: Floats
    """A path's state where the way back has got to."""

    # A vector of states for each lane.
    last_alpha: Floats
    """At the piece's last step, as are the next three."""
    last_error: Floats
    last_beta: Floats
    last_joint: Floats
    """alpha * beta."""
    beta: Floats
    """Where the way back has got to."""
    column: Floats
    """The weights of the moves into `state`."""

    # The current block of steps.
    t0: int
    steps: int
    alpha: Floats
    """From step t0 - 1 on. So is `error`."""
    error: Floats
    """The most that underflow can have taken from alpha."""
    likelihoods: Floats
    """Each step's times its `scales`, and over the exponential of its `shifts`."""
    shifts: Floats
    scales: Floats
    ahead: Floats
    """likelihoods * beta, which takes their place."""
    predecessors: Floats
    """The best state before each, which takes their place in Viterbi on a chain that varies."""
    gamma: Floats
    output: Floats
    """Rows on their way to `results.table`. Gamma is there already."""
    path: Floats
    """[step][lane]: a state."""
    choices: Floats
    """The states that one path may take at one step."""
    choice_weights: Floats

    # The block as the families see it: `depth` steps of LANES observations. A lone piece is
    # folded, so that each lane holds `depth` consecutive steps. In lanes, folded is as unfolded.
    depth: int
    places: Floats
    """The row of the values that each lane begins at."""
    remaining: Floats
    """How many steps are real in each lane."""
    full_depth: int
    """How many are real in all lanes."""
    missing: bool
    """Of this block alone: filled again from a checkpoint, it must give the very same bits."""
    ever_missing: bool
    features: Floats
    labels: Floats
    part_likelihoods: Floats
    """Of the second family or a later one."""
    folded_likelihoods: Floats
    folded_shifts: Floats
    folded_gamma: Floats
    scratch: Floats
    starts: Ints
    """Scratch: where each lane's row is, for a transposition."""

    # The block's transitions, if the chain varies.
    matrices: Floats
    """[step][source][state][lane]. A source is a state left, or on the way back one entered."""
    matrix_rows: int
    """The rows of one step's."""
    folded_matrices: Floats
    covariates: Floats
    covariate_places: Floats
    is_transition: Floats
    folded_alpha: Floats
    folded_ahead: Floats
    xi: Floats

    # The products of recursions/pool.py and ages.py.
    pool: Floats
    edges: Floats
    pools_leaving: Floats
    """One for each step of the block, as is the next."""
    pools_ahead: Floats

    # The transfers of cutting/transfers.py.
    origin: int
    transfers: Floats
    """[origin][state][lane]"""
    transfer_scales: Floats
    unscaled: Floats
    """The block's likelihoods before `forward`."""
    were_scaled: bool

    # The segment: what is kept of it for the way back, and of every segment's start.
    long_segment: int
    short_segment: int
    kept_alpha: Floats
    kept_likelihoods: Floats
    kept_shifts: Floats
    kept_scales: Floats
    kept_features: Floats
    checkpoints: Floats


new_tile = allocator(Tile)


@macro
def vector_at(variant: Variant, tile: Tile, trellis: Floats, s: int) -> Floats:
    return rest(trellis, s * tile.rows * variant.lanes)


@inline
def is_real(variant: Variant, tile: Tile, s: int) -> Any:
    """In which lanes the block's step s is in the piece, not past its end."""
    return load_row(variant, tile.last_step, 0) >= tile.t0 + s


@inline
def refuse(tile: Tile) -> None:
    """End the job, for Python to find what was wrong with the data."""
    tile.signals[TROUBLE] = REFUSED
    tile.signals[STOPPED] = 1


@kernel
def copy(source: Floats, target: Floats, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@kernel
def fill(target: Floats, size: int, value: float) -> None:
    for i in range(size):
        target[i] = value
