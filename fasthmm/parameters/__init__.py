"""Declared parameters, and the checks, counts, coordinates and M-steps that follow from them."""

from .coordinates import Coordinates
from .declaration import Parameter, Parametric, find_class
from .maximum import maximised
from .objective import WeightedRows

__all__ = ["Coordinates", "Parameter", "Parametric", "WeightedRows", "find_class", "maximised"]
