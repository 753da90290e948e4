"""The two built-in estimators that are fitted by variational Bayes, as in `hmmlearn.vhmm`."""

from .covariances import COVARIANCE_TYPES  # noqa: F401 (importable from here in hmmlearn)
from .utils import fill_covars  # noqa: F401 (importable from here in hmmlearn)
from .variational import VariationalBaseHMM
from .variational_categorical import VariationalCategoricalHMM
from .variational_gaussian import VariationalGaussianHMM

__all__ = ["VariationalBaseHMM", "VariationalCategoricalHMM", "VariationalGaussianHMM"]
