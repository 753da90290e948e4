"""Emission distributions, with their parameters, M-steps, starting values and sampling."""

from .base import Emission
from .categorical import Categorical
from .counts import Bernoulli, Multinomial, Poisson
from .gamma import Gamma
from .gaussian import Gaussian
from .glm import GLM
from .independent import Independent
from .marginals import Marginals
from .mixture import GaussianMixture
from .negative_binomial import NegativeBinomial
from .regression import Regression
from .student import StudentT
from .tied import Tied
from .von_mises import VonMises

__all__ = [
    "Bernoulli",
    "Categorical",
    "Emission",
    "GLM",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "Independent",
    "Marginals",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Regression",
    "StudentT",
    "Tied",
    "VonMises",
]
