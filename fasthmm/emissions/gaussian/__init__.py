"""The Gaussian family, and the base classes that it shares with mixtures and regressions."""

from .single import Gaussian

__all__ = ["Gaussian"]
