"""The five built-in estimators that are fitted by EM, as in `hmmlearn.hmm`."""

from .categorical import CategoricalHMM
from .covariances import COVARIANCE_TYPES
from .em import BaseHMM
from .gaussian import GaussianHMM
from .mixture import GMMHMM
from .multinomial import MultinomialHMM
from .poisson import PoissonHMM
from .utils import fill_covars, normalize  # noqa: F401 (importable from here in hmmlearn)

__all__ = [
    "COVARIANCE_TYPES",
    "GMMHMM",
    "BaseHMM",
    "CategoricalHMM",
    "GaussianHMM",
    "MultinomialHMM",
    "PoissonHMM",
]
