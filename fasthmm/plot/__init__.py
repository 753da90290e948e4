"""Pictures of a decoded series, a model, a fit's estimates, its progress and its residuals."""

from .diagnostics import history, residuals
from .estimates import curve, densities
from .matrix import transitions
from .series import states

__all__ = ["curve", "densities", "history", "residuals", "states", "transitions"]
