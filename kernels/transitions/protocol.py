"""What the kernels of a kind of transitions are given. They know nothing about recursions.

Each is a `Callback` that takes `TransitionBlock`: some steps of LANES moves each.
`fill` makes every move's matrix from its covariates. It runs again on the way back.
`count` finds each move's posteriors in `xi`, beside its matrix, and adds to `sums`.
"""

from ..machine.jit import inline
from ..machine.structs import Floats, allocator


class TransitionBlock:
    n_states: int
    width: int
    """The covariates of one move."""
    table: Floats
    """The parameters, as the kind laid them out."""
    steps: int
    is_transition: Floats
    """Row s: 1.0, or 0.0 in an idle lane and at a sequence's first step. There, the covariates
    and xi are 0, and the matrix may hold any weights."""
    covariates: Floats
    """Row s * width + c."""
    in_logs: bool
    """Whether `matrices` is for the logarithms of the weights."""
    matrices: Floats
    """Row `cell(moves, s, i, j)`: the weight, at most 1, of the move from state i to state j."""
    xi: Floats
    """Likewise: the probability of that move, times its sequence's weight."""
    stride: int
    from_stride: int
    to_stride: int
    sums: Floats
    scratch: Floats
    """`scratch_rows` rows."""
    is_refused: bool
    """For `fill` to set if a covariate is invalid, which ends the job."""


new_transition_block = allocator(TransitionBlock)


@inline
def cell(block: TransitionBlock, s: int, i: int, j: int) -> int:
    return s * block.stride + i * block.from_stride + j * block.to_stride
