"""Calling the kernels of a kind of transitions from Python, outside a sweep."""

from typing import NamedTuple

from ..driver.job import MatrixMaker
from ..machine.arrays import Floats
from ..machine.cpu import LANES
from ..machine.jit import Entry
from ..machine.structs import call
from .protocol import new_transition_block


class MakerBuffers(NamedTuple):
    """The arrays of `TransitionBlock`. Each matrix is transposed, and is in logarithms."""

    is_transition: Floats
    covariates: Floats
    matrices: Floats
    xi: Floats
    sums: Floats
    scratch: Floats


@Entry
def call_maker(address: int, maker: MatrixMaker, n_states: int, buffers: MakerBuffers) -> None:
    """Run the kernel at `address`, which is the `fill` or the `count` of `maker`."""
    block = new_transition_block()
    block.n_states, block.width, block.table = n_states, maker.width, maker.table
    block.steps, block.in_logs = len(buffers.is_transition) // LANES, True
    block.stride, block.from_stride, block.to_stride = n_states**2, 1, n_states
    block.is_transition, block.covariates = buffers.is_transition, buffers.covariates
    block.matrices, block.xi = buffers.matrices, buffers.xi
    block.sums, block.scratch = buffers.sums, buffers.scratch
    call(address, block)
