"""Exact, fast hidden Markov models."""

from .emissions import Categorical, Emission
from .errors import ImpossibleSequenceError
from .model import HMM
from .statistics import Statistics

__all__ = ["HMM", "Categorical", "Emission", "ImpossibleSequenceError", "Statistics"]
