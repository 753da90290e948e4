"""A worker's state while it sweeps a tile: up to LANES pieces side by side, longest first.

Every stage takes a `Tile`. Trellis buffers are laid out [step][state][lane]. Each name has one
meaning, but names that are never in use together share memory: see `arena.py`.
"""

from typing import Any, ClassVar

from ..machine.arrays import Floats, Indices, Ints, rest
from ..machine.jit import inline, kernel, macro
from ..machine.structs import allocator
from ..recursions.variants import Variant, load_row
from .job import REFUSED, STATUS, STOPPED, Job, Links


class Tile:
    """A worker's buffers and position, in groups of fields. `arena.py` gives them their memory.

    | Group                   | Read by                                                       |
    |-------------------------|---------------------------------------------------------------|
    | The job                 | every stage                                                   |
    | The share's counts      | `counts.py`, and the stages that count                        |
    | The pieces              | `sweep.py`, `boundaries.py`, and the stages that score, guard |
    |                         | or write                                                      |
    | A vector for each lane  | `boundaries.py`, and the recursions, between the two passes   |
    | The current block       | every recursion. A new task's stage needs little else         |
    | The families' block     | `io/`, and the stages that fold a lone piece                  |
    | The block's transitions | `transitions/`, and `product.py` and `xi.py` on their behalf  |
    | The products            | `recursions/pool.py`, `ages.py` and `transitions/jumping.py`  |
    | The pieces' own chains  | `own/` and `lanes/`, and the recursions on their behalf       |
    | The transfers           | `cutting/transfers.py`                                        |
    | The segment             | `sweep.py` and `boundaries.py`                                |

    All are fields of one struct, because nested structs would add a load to every stage.
    """

    # The job.
    variant: ClassVar[Variant]
    """What the stage was compiled for."""
    dtype: ClassVar[Any]
    """The dtype that a stage which writes `results.table` was compiled for."""
    job: Job
    signals: Ints
    rows: int
    n_visible: int
    """The number of states that the families and the results see. It is less than the chain's only
    if the chain has ages."""
    free_address: int
    """The address of the first byte of the arena that has not been reserved."""

    # The counts of the share that the tile is in.
    start_counts: Floats
    end_counts: Floats
    transition_sums: Floats
    emission_sums: Floats
    spare_row: int
    """A row of `shares.counts` that is free again, or 0."""

    # The tile's pieces: an entry for each lane. Booleans are 1.0 and 0.0, for vector arithmetic.
    order: Ints
    live: int
    """The number of pieces that the forward pass has yet to finish."""
    begins: Ints
    lengths: Ints
    transition_offsets: Ints
    shortest: int
    first_row: Floats
    """`begins`, as floats."""
    last_step: Floats
    """`lengths - 1`."""
    opens: Floats
    closes: Floats
    weights: Floats
    log_scale: Floats
    """The logarithm of all that alpha has been divided by."""
    rounding: Floats
    """The rounding error of `log_scale`, for Kahan's summation."""
    gain: Floats
    """What the current block's scales add to `log_scale`."""
    largest_scale: Floats
    """The largest scale so far."""
    underflowed: Floats
    magnitude: Floats
    score: Floats
    log_beta_scale: Floats
    """The logarithm of all that beta has been divided by."""
    state: Floats
    """The path's state at the step that the backward pass has reached."""

    # A vector of states for each lane.
    last_alpha: Floats
    """Alpha at the piece's last step. The next three fields are for that step too."""
    last_error: Floats
    last_beta: Floats
    last_joint: Floats
    """alpha * beta."""
    beta: Floats
    """Beta at the step that the backward pass has reached."""
    column: Floats
    """The weights of the transitions into `state`."""

    # The current block of steps.
    t0: int
    steps: int
    alpha: Floats
    """`alpha` and `error` begin one step before the block, at step t0 - 1."""
    error: Floats
    """The most that underflow can have taken from alpha."""
    likelihoods: Floats
    """P(observation | state) * scales / exp(shifts), for each step."""
    shifts: Floats
    scales: Floats
    ahead: Floats
    """likelihoods * beta. It overwrites `likelihoods`."""
    predecessors: Floats
    """Each state's best predecessor, for Viterbi on a chain that varies. It overwrites
    `likelihoods`."""
    gamma: Floats
    output: Floats
    """The block's results, to be copied to `results.table`. It shares memory with `gamma`."""
    path: Floats
    """[step][lane]: a state."""
    choices: Floats
    """The states that one path may take at one step."""
    choice_weights: Floats

    # The block as the families see it: `depth` steps of LANES observations. A lone piece is
    # folded, so that each lane holds `depth` consecutive steps. Otherwise no folding is needed.
    depth: int
    places: Floats
    """The row of the values that each lane begins at."""
    remaining: Floats
    """A lane's step s, for s < `depth`, lies within its piece if s is less than this."""
    full_depth: int
    """The least of `remaining`: no lane is past its end before this step."""
    missing: bool
    """Whether this block may have missing values. It must not depend on other blocks, so that a
    block which is recomputed from a checkpoint gives identical bits."""
    ever_missing: bool
    features: Floats
    labels: Floats
    part_likelihoods: Floats
    """The log-likelihoods of a family after the first, before they are added to the total."""
    folded_likelihoods: Floats
    folded_shifts: Floats
    folded_gamma: Floats
    scratch: Floats
    starts: Ints
    """Scratch: where each lane's row is, for a transposition."""

    # The block's transitions, if the chain varies.
    matrices: Floats
    """[step][source][state][lane]. The source is the state that a transition leaves, or in the
    backward pass the state that it enters."""
    matrix_rows: int
    """The number of rows of `matrices` for one step."""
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
    """This and `pools_ahead` hold a pool for each step of the block."""
    pools_ahead: Floats

    # The chains that belong to the tile's pieces.
    own_start: Floats
    own_into: Links
    own_back: Links
    own_columns: Indices
    """The columns of the scores that a graph reads."""
    own_places: Indices
    """In the SCALED semiring, where each state's column is in `own_columns`."""
    own_memory: Floats
    is_mixing: bool
    """Whether all of them are mixing, so that the guard need not follow the error."""

    # The transfers of cutting/transfers.py.
    origin: int
    transfers: Floats
    """[origin][state][lane]"""
    transfer_scales: Floats
    unscaled: Floats
    """The block's likelihoods before `forward`."""
    were_scaled: bool

    # What is kept of the current segment for the backward pass, and every segment's checkpoint.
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
    """Return the lanes in which the block's step s is within the piece, not past its end."""
    return load_row(variant, tile.last_step, 0) >= tile.t0 + s


@inline
def refuse(tile: Tile) -> None:
    """Stop the job because the data is invalid. Python then finds the cause and raises."""
    tile.signals[STATUS] = REFUSED
    tile.signals[STOPPED] = 1


@kernel
def copy(source: Floats, target: Floats, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@kernel
def fill(target: Floats, size: int, value: float) -> None:
    for i in range(size):
        target[i] = value
