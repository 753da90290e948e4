"""The search for starting values. strategy.py describes it."""

from .finder import STARTS
from .strategy import Search
from .structure import Structure

__all__ = ["STARTS", "Search", "Structure"]
