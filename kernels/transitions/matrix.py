"""The M-step for the probabilities of ending. The rows of transitions use `normalise`."""

from ..machine.arrays import Flags, Floats
from ..machine.jit import SharedKernel


@SharedKernel
def update_end(
    transitions: Floats,
    ends: Floats,
    before: Floats,
    is_forbidden: Flags,
    fixed: Flags,
    pseudocount: float,
    end: Floats,
) -> None:
    """end[i] = ends[i] / (ends[i] + the transitions out of i), each count with its pseudocount.

    `transitions` are K x K expected counts. A state that is never visited keeps its value.
    """
    k = len(before)
    for i in range(k):
        total = ending = ends[i] + pseudocount
        for cell in range(i * k, (i + 1) * k):
            total += 0.0 if is_forbidden[cell] else transitions[cell] + pseudocount
        end[i] = before[i] if fixed[i] or not total > 0 else ending / total
