"""The search for starting values, given only the data."""

from .strategy import RESTARTS, Search

__all__ = ["RESTARTS", "Search"]
