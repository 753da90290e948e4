"""Exact, fast hidden Markov models.

`fit` estimates a model from data, and `HMM` builds one from given parameters. The methods of `HMM`
compute likelihoods, decode states, forecast and simulate. The examples in the docstrings assume
`import fasthmm as fh` and `import numpy as np`.
"""

from . import old_pickles, scores
from .contract import check_family
from .data.sequences import Sequences
from .data.sources import Batches
from .emissions import (
    GLM,
    Bernoulli,
    Categorical,
    Emission,
    Gamma,
    Gaussian,
    GaussianMixture,
    Independent,
    Marginals,
    Multinomial,
    NegativeBinomial,
    Poisson,
    Regression,
    StudentT,
    Tied,
    VonMises,
)
from .errors import ImpossibleSequenceError
from .fitting.comparison import compare
from .fitting.diagnosis import FitWarning
from .fitting.each import FitEachError, Fits
from .fitting.result import Fit
from .learning import fit, fit_each
from .model import HMM, load
from .parameters import Parameter
from .statistics import Statistics
from .transitions import ContinuousTime, Logistic, SemiMarkov, StayOrJump, Transitions
from .transitions.logistic_start import LogisticStart

__version__ = "0.3.0"

__all__ = [
    "HMM",
    "Batches",
    "Bernoulli",
    "Categorical",
    "Emission",
    "ContinuousTime",
    "Fit",
    "FitEachError",
    "FitWarning",
    "Fits",
    "GLM",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "ImpossibleSequenceError",
    "Independent",
    "Logistic",
    "LogisticStart",
    "Marginals",
    "Multinomial",
    "NegativeBinomial",
    "Parameter",
    "Poisson",
    "Regression",
    "SemiMarkov",
    "Sequences",
    "Statistics",
    "StayOrJump",
    "StudentT",
    "Tied",
    "Transitions",
    "VonMises",
    "check_family",
    "compare",
    "fit",
    "fit_each",
    "load",
    "scores",
]

old_pickles.register()
