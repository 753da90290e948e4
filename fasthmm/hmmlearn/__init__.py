"""The interface of hmmlearn, implemented with fasthmm: `from fasthmm.hmmlearn import hmm`."""

import sys

from . import _hmmc, base, hmm, stats, utils, vhmm
from .conversion import from_native, to_native

__all__ = ["alias", "base", "from_native", "hmm", "stats", "to_native", "utils", "vhmm"]

__version__ = "0.3.3"
"""The release of hmmlearn whose interface this package implements."""


def alias() -> None:
    """Make every later `import hmmlearn` in this process import this package instead.

    Call this function before importing a library that depends on hmmlearn.

    Raises
    ------
    RuntimeError
        If hmmlearn has already been imported.

    Examples
    --------
    >>> import subprocess, sys
    >>> script = "import fasthmm.hmmlearn as h; h.alias(); import hmmlearn; print(hmmlearn is h)"
    >>> subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    'True'
    """
    package = sys.modules[__name__]
    if sys.modules.setdefault("hmmlearn", package) is not package:
        raise RuntimeError(
            "hmmlearn is already imported. Call alias() before importing hmmlearn or any library "
            "that imports it"
        )
    for module in (_hmmc, base, hmm, stats, utils, vhmm):
        sys.modules[module.__name__.removeprefix("fasthmm.")] = module
