"""Parameters are declared once. Checks, counts, storage and the free vector follow from that."""

from .coordinates import Coordinates
from .declaration import Parameter, Parametric, find_class
from .maximum import maximised
from .objective import WeightedRows

__all__ = ["Coordinates", "Parameter", "Parametric", "WeightedRows", "find_class", "maximised"]
