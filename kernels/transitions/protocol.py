"""The argument of the kernels of a kind of transitions, which know nothing of the recursions.

Each kernel is a `Callback` that takes a `TransitionBlock`: some steps of LANES transitions each.
`fill` computes each transition's matrix from its covariates, and runs again in the backward pass.
`count` reads each transition's posteriors from `xi`, which is laid out like the matrices, and adds
to `sums`.
"""

from ..machine.arrays import Floats
from ..machine.jit import inline
from ..machine.structs import allocator


class TransitionBlock:
    n_states: int
    width: int
    """The number of covariates of one transition."""
    table: Floats
    """The parameters, as the kind laid them out."""
    steps: int
    is_transition: Floats
    """Row s: 1.0, or 0.0 in an idle lane and at a sequence's first step. There, the covariates
    and xi are 0, and the matrix may hold any weights."""
    covariates: Floats
    """Row s * width + c."""
    in_logs: bool
    """Whether `matrices` holds the logarithms of the weights."""
    matrices: Floats
    """Row `cell(block, s, i, j)`: the weight, at most 1, of the transition from i to j."""
    xi: Floats
    """Row `cell(block, s, i, j)`: that transition's posterior, times its sequence's weight."""
    stride: int
    from_stride: int
    to_stride: int
    sums: Floats
    scratch: Floats
    """`scratch_rows` rows."""
    is_refused: bool
    """`fill` sets this if a covariate is invalid, which stops the job."""


new_transition_block = allocator(TransitionBlock)


@inline
def cell(block: TransitionBlock, s: int, i: int, j: int) -> int:
    return s * block.stride + i * block.from_stride + j * block.to_stride
