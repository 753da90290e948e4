"""Exact, fast hidden Markov models."""

from .emissions import Categorical, Emission
from .errors import ImpossibleSequenceError
from .fitting.diagnosis import FitWarning
from .fitting.em import Fit
from .fitting.sources import Batches
from .model import HMM, fit, load
from .statistics import Statistics

__all__ = [
    "HMM",
    "Batches",
    "Categorical",
    "Emission",
    "Fit",
    "FitWarning",
    "ImpossibleSequenceError",
    "Statistics",
    "fit",
    "load",
]
