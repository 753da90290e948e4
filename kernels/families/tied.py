"""The kernels of `Tied`, which call another family's kernels on the few shared states.

That family's table follows the one declared here, and the sums are that family's own.
"""

from ..machine.arrays import rest
from ..machine.cpu import LANES
from ..machine.jit import Callback, inline
from ..machine.simd import load, splat, store
from ..machine.structs import call
from .layout import Layout
from .protocol import Observed, new_observed

TABLE = Layout(fill="1", count="1", n_shared="1", index="K")  # the first two are addresses
_FILL, _COUNT, _N_SHARED, _INDEX = map(TABLE.place, ["fill", "count", "n_shared", "index"])


@inline
def _describe(shared: Observed, block: Observed) -> None:
    """Fill in `shared`, the argument for the other family's kernels.

    Its likelihoods and posteriors lie at the start of the block's scratch.
    """
    shared.n_states = int(block.table[_N_SHARED])
    shared.width, shared.size, shared.steps = block.width, block.size, block.steps
    shared.features, shared.feature_stride = block.features, block.feature_stride
    shared.missing, shared.sums, shared.starts = block.missing, block.sums, block.starts
    shared.table = rest(block.table, _INDEX + block.n_states)
    shared.likelihoods = shared.posteriors = block.scratch
    shared.stride = shared.n_states + (shared.n_states & 1)
    shared.scratch = rest(block.scratch, block.steps * shared.stride * LANES)


@Callback
def fill(block: Observed) -> None:
    shared = new_observed()
    _describe(shared, block)
    call(int(block.table[_FILL]), shared)
    for i in range(block.n_states):
        source = int(block.table[_INDEX + i])
        for s in range(block.steps):
            own = load(shared.likelihoods, s * shared.stride + source)
            store(block.likelihoods, s * block.stride + i, own)


@Callback
def count(block: Observed) -> None:
    shared = new_observed()
    _describe(shared, block)
    for row in range(block.steps * shared.stride):
        store(shared.posteriors, row, splat(0.0))
    for i in range(block.n_states):
        target = int(block.table[_INDEX + i])
        for s in range(block.steps):
            row, own = s * shared.stride + target, load(block.posteriors, s * block.stride + i)
            store(shared.posteriors, row, load(shared.posteriors, row) + own)
    call(int(block.table[_COUNT]), shared)
