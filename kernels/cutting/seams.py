"""Whether neighbouring pieces of a sequence agree where they meet.

Vectors have a peak of one. Each test is written so that a NaN fails it.
"""

import math

from ..machine.arrays import Floats
from ..machine.jit import inline, kernel
from ..recursions.guard import ALLOWANCE

TOLERANCE = 1e-11


@kernel
def states_agree(a: Floats, b: Floats, k: int, in_logs: bool, rounding: float) -> bool:
    """Whether two vectors agree in every state, to a relative tolerance.

    The tolerance is relative because a state that is very unlikely now may dominate later.
    Logarithms may also differ by the fraction `rounding` of their size.
    """
    for i in range(k):
        if in_logs:
            slack = TOLERANCE + rounding * min(abs(a[i]), abs(b[i]))
        else:
            slack = TOLERANCE * a[i] + ALLOWANCE
        if not (a[i] == b[i] or abs(a[i] - b[i]) <= slack):
            return False
    return True


@inline
def _joint(alpha: float, beta: float, peak: float, in_logs: bool) -> float:
    return math.exp(alpha + beta - peak) if in_logs else alpha * beta


@kernel
def posteriors_agree(alpha: Floats, a: Floats, b: Floats, k: int, in_logs: bool) -> bool:
    """Whether the betas `a` and `b` give the same posterior with this alpha.

    If alpha is right, an error in beta matters only as far as it changes the posterior.
    """
    peak, are_equal = -math.inf, True
    for i in range(k):
        peak, are_equal = max(peak, alpha[i] + b[i]), are_equal and a[i] == b[i]
    if are_equal:
        return True
    mass_a = mass_b = distance = 0.0
    for i in range(k):
        mass_a += _joint(alpha[i], a[i], peak, in_logs)
        mass_b += _joint(alpha[i], b[i], peak, in_logs)
    for i in range(k):
        posterior_a = _joint(alpha[i], a[i], peak, in_logs) / mass_a
        posterior_b = _joint(alpha[i], b[i], peak, in_logs) / mass_b
        distance += abs(posterior_a - posterior_b)
    return distance < TOLERANCE and min(mass_a, mass_b) > ALLOWANCE
