"""The initial distribution and the kinds of transitions, with a file for each kind."""

from .base import Transitions
from .continuous import ContinuousTime
from .durations import (
    NegativeBinomialDurations,
    NegativeBinomialStays,
    PoissonDurations,
    PoissonStays,
)
from .kinds import as_transitions
from .logistic import Logistic
from .matrix import MAX_STATES, Matrix
from .semi_markov import SemiMarkov
from .start import Start, StationaryStart
from .stay_or_jump import StayOrJump

__all__ = [
    "ContinuousTime",
    "MAX_STATES",
    "Logistic",
    "Matrix",
    "NegativeBinomialDurations",
    "NegativeBinomialStays",
    "PoissonDurations",
    "PoissonStays",
    "SemiMarkov",
    "Start",
    "StationaryStart",
    "StayOrJump",
    "Transitions",
    "as_transitions",
]
