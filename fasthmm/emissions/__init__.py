"""Emission families: one file each, with its parameters, checks, M-step and sampling."""

from .base import Emission
from .categorical import Categorical

__all__ = ["Categorical", "Emission"]
