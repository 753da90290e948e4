"""hmmlearn's interface on our kernels: `from fasthmm.hmmlearn import hmm`."""

import sys

from . import _hmmc, base, hmm, stats, utils, vhmm
from .conversion import from_native, to_native

__all__ = ["alias", "base", "from_native", "hmm", "stats", "to_native", "utils", "vhmm"]

__version__ = "0.3.3"
"""The release of hmmlearn that this stands in for."""


def alias() -> None:
    """Make every later `import hmmlearn` in this process give this package.

    It raises a RuntimeError if hmmlearn has already been imported.

    Examples
    --------
    >>> import subprocess, sys
    >>> script = "import fasthmm.hmmlearn as h; h.alias(); import hmmlearn; print(hmmlearn is h)"
    >>> subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    'True'
    """
    package = sys.modules[__name__]
    if sys.modules.setdefault("hmmlearn", package) is not package:
        raise RuntimeError("hmmlearn is imported already: call alias() before whatever imports it")
    for module in (_hmmc, base, hmm, stats, utils, vhmm):
        sys.modules[module.__name__.removeprefix("fasthmm.")] = module
