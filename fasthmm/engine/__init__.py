"""Runs the kernels: it packs a model for them, picks routes, and keeps every result exact."""

from .densities import Density
from .markov import Markov
from .programs import Task
from .shortcut import Shortcut
from .sweeps import Counts
from .trellis import Outcome, Trellis

__all__ = ["Counts", "Density", "Markov", "Outcome", "Shortcut", "Task", "Trellis"]
