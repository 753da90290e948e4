"""The base classes for estimators with custom emission distributions, as in `hmmlearn.base`."""

from .em import BaseHMM
from .estimator import DECODER_ALGORITHMS
from .monitor import ConvergenceMonitor
from .utils import log_normalize, normalize  # noqa: F401 (importable from here in hmmlearn)
from .variational import VariationalBaseHMM

__all__ = ["DECODER_ALGORITHMS", "BaseHMM", "ConvergenceMonitor", "VariationalBaseHMM"]

_BaseHMM = BaseHMM  # its name up to hmmlearn 0.2.7, which subclasses still import
_AbstractHMM = BaseHMM  # the class from which every estimator of hmmlearn inherits
