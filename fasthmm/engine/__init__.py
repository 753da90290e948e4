"""Runs the kernels: it packs a model for them, picks routes, and keeps every result exact."""

from .densities import Density
from .markov import Markov
from .options import Annotations, Continuation, GivenTransitions, Outputs
from .shortcut import Shortcut
from .sweeps import Counts
from .tasks import Task
from .trellis import Solution, Trellis
from .varying import StepTransitions, VaryingMarkov

__all__ = [
    "Annotations",
    "Continuation",
    "Counts",
    "Density",
    "GivenTransitions",
    "Markov",
    "Outputs",
    "Shortcut",
    "Solution",
    "StepTransitions",
    "Task",
    "Trellis",
    "VaryingMarkov",
]
