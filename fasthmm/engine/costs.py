"""How long a task takes on each route, in rough nanoseconds. The constants are in tuning.py."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..kernels.machine.cpu import LANES, WIDTH
from ..kernels.recursions.variants import LOG
from . import tuning
from .tasks import Task


class Cost(NamedTuple):
    """The time for one observation on each route. An infinite time rules its route out."""

    in_lanes: float
    alone: float
    warm_up: float = np.inf
    """The time for one step of a seam's warm-ups, including its part of the probing."""
    transfers: float = np.inf
    """The time to include one observation in a transfer matrix."""
    seam: float = 0.0
    """The time to take alpha and beta through one transfer matrix. This is for a whole piece."""


@lru_cache
def cost(task: Task, k: int, links: int, reading: float, semiring: int, varies: bool) -> Cost:
    """Estimate the times of a task on a chain with k states and this many links.

    `reading` is the time to compute an observation's densities and, if the chain varies, its
    transition matrix.
    """
    slowdown = tuning.LOG_SLOWDOWN if semiring == LOG else 1
    forward = tuning.STEP_IN_LANES + tuning.STATE_IN_LANES * k
    forward = (forward + slowdown * links * tuning.LINK_IN_LANES) * tuning.VECTOR_SLOWDOWN
    vectors = min(k * -(-k // WIDTH), links)
    forward_alone = tuning.STEP_ALONE + tuning.STATE_ALONE * k
    forward_alone += slowdown * vectors * tuning.VECTOR_ALONE
    reading += tuning.READING

    backward, backward_alone = (forward, forward_alone) if task.goes_back else (0.0, 0.0)
    if task.maximises:
        backward *= tuning.BACKTRACK_IN_LANES
        backward_alone *= tuning.BACKTRACK_ALONE
    rest = reading + (forward if task.counts or task.result not in (None, "path") else 0.0)
    in_lanes, alone = forward + backward + rest, forward_alone + backward_alone + rest
    if k > (tuning.MOST_VARYING_STATES if varies else tuning.MOST_STATES_IN_LANES):
        in_lanes, forward, backward = np.inf, forward_alone, backward_alone
    is_too_wide = 8 * LANES * k > tuning.SEAMS_BUDGET
    if is_too_wide or not task.can_be_cut or (task.is_lattice and semiring == LOG):
        return Cost(in_lanes, alone)

    warm_up = (1 + tuning.PROBING) * (reading + forward)
    if task.goes_back:
        warm_up += reading + forward + backward
    if k > tuning.MOST_TRANSFER_STATES:
        return Cost(in_lanes, alone, warm_up)
    seam = tuning.TRANSFER * k * k * (1 + task.goes_back) / (4 if task.maximises else 1)
    return Cost(in_lanes, alone, warm_up, reading + k * forward, seam)
