"""Matplotlib plots of decoded states, transition matrices, estimates, convergence and residuals."""

from .diagnostics import history, residuals
from .estimates import curve, densities
from .matrix import transitions
from .series import states

__all__ = ["curve", "densities", "history", "residuals", "states", "transitions"]
