"""Aliases for classes that have moved, so that pickles from earlier versions can be loaded."""

import sys
from types import ModuleType
from typing import Any, NamedTuple

from .data.sources import Batches
from .emissions.covariances import Diag, Full, Spherical, TiedCovariance
from .emissions.marginals import Angles
from .fitting.result import Fit
from .inference.paths import Ranking
from .inference.sampling import Sample
from .scores.graph_building import JoinedGraphs
from .transitions import NegativeBinomialStays, PoissonStays


class _Stacker:
    """The layout of the rows in `Fits` of version 0.2. Only its `template` is read."""


class _Rows:
    """A placeholder for an unused attribute of Gaussian subclasses in pickles of version 0.2."""


class _CutCircle(Angles):
    """The marginals of `VonMises` in a `Predictive` of version 0.2."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__init__(state["_means"], state["_concentrations"])


class _Slot(NamedTuple):
    name: str
    shape: tuple[int, ...]
    place: slice


_MODULES: dict[str, dict[str, type]] = {
    "fasthmm.paths": {"Ranking": Ranking},
    "fasthmm.sampling": {"Sample": Sample},
    "fasthmm.scores.graphs": {"_Joined": JoinedGraphs},
    "fasthmm.emissions.gaussian.matrices": {"Full": Full, "Common": TiedCovariance},
    "fasthmm.emissions.gaussian.rows": {"Diagonal": _Rows, "Correlated": _Rows},
    "fasthmm.emissions.gaussian.variances": {"Diag": Diag, "Spherical": Spherical},
    "fasthmm.emissions.von_mises": {"_CutCircle": _CutCircle},
    "fasthmm.fitting.em": {"Fit": Fit},
    "fasthmm.fitting.lanes": {},
    "fasthmm.fitting.lanes.stack": {"Stacker": _Stacker, "Slot": _Slot},
    "fasthmm.fitting.sources": {"Batches": Batches},
    "fasthmm.transitions.stays": {
        "NegativeBinomialStays": NegativeBinomialStays,
        "PoissonStays": PoissonStays,
    },
}


def register() -> None:
    """Put the old module names in `sys.modules`, so that `pickle` finds the classes in them."""
    for name, classes in _MODULES.items():
        vars(sys.modules.setdefault(name, ModuleType(name))).update(classes)
