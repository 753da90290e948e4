"""The test that an inherited M-step still suits a subclass's own `log_density`."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ..data.checks import Array
from ..parameters import Coordinates
from ..parameters.declaration import descendants, replaces
from .base import Emission, checked_log_density
from .composite import Composite

_FAR = 10.0  # A state is ignored for a row if its log-density is this far below the row's best.


def _inherits_m_step(emission: Emission) -> bool:
    """Whether the class overrides the density of a built-in family, but keeps its M-step."""
    kind, base = type(emission), emission._built_in_class
    is_replaced = base is not Emission and replaces(kind, base, "log_density")
    return is_replaced and not replaces(kind, base, "statistics", "update")


def require_suitable_m_step(emission: Emission, x: Array, frozen: Collection[str]) -> None:
    """Raise an error if the emission, or a part of it, inherits the M-step of another density.

    The inherited M-step is right if a change in the free parameters changes the two log-densities
    in the same proportion for all rows. That is so if the subclass only adds a term that has no
    parameters, or multiplies the log-density by a positive number.
    """
    if not any(map(_inherits_m_step, descendants(emission))):
        return
    if isinstance(emission, Composite):
        for n, (child, columns) in enumerate(emission._columns(x)):
            require_suitable_m_step(child, columns, emission._frozen_of(n, frozen))
    if not _inherits_m_step(emission):
        return
    base: Any = emission._built_in_class
    coordinates = Coordinates(emission, frozen)
    vector, table = coordinates.encode(emission), checked_log_density(emission, x)
    shifts = np.random.default_rng(0).uniform(1e-3, 2e-3, len(vector))
    try:
        moved = coordinates.decode(vector + shifts * np.maximum(abs(vector), 1e-3), emission)
    except ValueError:  # The subclass's constructor imposes a constraint that it has not declared.
        return
    own = checked_log_density(moved, x) - table
    inherited = base.log_density(moved, x) - base.log_density(emission, x)
    is_used = (table > table.max(1, keepdims=True) - _FAR) & np.isfinite(own + inherited)
    own, inherited = own[is_used], inherited[is_used]
    factor = abs(own).sum() / (abs(inherited).sum() or 1.0)
    if (abs(own - factor * inherited) > 1e-5 * abs(own) + 1e-9 * (1 + abs(table[is_used]))).any():
        name = type(emission).__name__
        raise TypeError(
            f"{name}.log_density depends on the parameters differently from that of "
            f"{base.__name__}, so the M-step that {name} inherits gives wrong estimates. Define "
            "`statistics` and `update` too. Alternatively, subclass fh.Emission, which has a "
            f"numerical M-step, and create an fh.{base.__name__} inside log_density"
        )
