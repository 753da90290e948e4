"""The two built-in estimators that are fitted by variational Bayes, as in `hmmlearn.vhmm`."""

from .variational import VariationalBaseHMM
from .variational_categorical import VariationalCategoricalHMM
from .variational_gaussian import VariationalGaussianHMM

__all__ = ["VariationalBaseHMM", "VariationalCategoricalHMM", "VariationalGaussianHMM"]
