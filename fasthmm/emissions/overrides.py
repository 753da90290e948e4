"""The test that an inherited M-step still suits a subclass's own `log_density`."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from ..data.checks import Array
from ..engine.densities import pooled
from ..parameters import Coordinates, WeightedRows, maximised
from ..parameters.declaration import replaces
from .base import Emission, checked_log_density
from .composite import Composite

_NEGLIGIBLE = 0.01  # A loss of this much log-likelihood on the sample is ignored.
_FAR = 10.0  # A state is ignored for a row if its log-density is this far below the row's best.


def inherits_m_step(emission: Emission) -> bool:
    """Whether the class overrides the density of a built-in family, but keeps its M-step."""
    kind, base = type(emission), emission._built_in_class
    is_replaced = base is not Emission and replaces(kind, base, "log_density")
    return is_replaced and not replaces(kind, base, "statistics", "update")


@np.errstate(all="ignore")
def require_suitable_m_step(
    emission: Emission, x: Array, weights: Array, frozen: Collection[str]
) -> None:
    """Raise an error if the emission, or a part of it, inherits the M-step of another density.

    `x` is a sample of the data, and `weights`, (T, K), has the weight of each row in each state.
    """
    if isinstance(emission, Composite):
        states = emission._child_states(np.arange(emission.n_states))
        for n, (child, columns) in enumerate(emission._columns(x)):
            own = pooled(weights, states, child.n_states)
            require_suitable_m_step(child, columns, own, emission._frozen_of(n, frozen))
    if not inherits_m_step(emission):
        return
    coordinates = Coordinates(emission, frozen)
    if all(_changes_in_proportion(emission, x, coordinates, own) for own in coordinates.spans):
        return
    if _shortfall(emission, x, weights, frozen) > _NEGLIGIBLE:
        name, base = type(emission).__name__, emission._built_in_class.__name__
        raise TypeError(
            f"{name}.log_density has its maximum at other parameter values than that of {base}, so "
            f"the M-step that {name} inherits gives wrong estimates. Define `statistics` and "
            "`update` too. Alternatively, subclass fh.Emission, which has a numerical M-step, "
            f"and create an fh.{base} inside log_density"
        )


def _shortfall(emission: Emission, x: Array, weights: Array, frozen: Collection[str]) -> float:
    """How far the own log-likelihood is below its maximum, at the inherited density's maximum."""
    base: Any = emission._built_in_class
    is_possible = np.isfinite(checked_log_density(emission, x) + base.log_density(emission, x))
    weights = np.where(is_possible & ~emission._is_unscored(x)[:, None], weights, 0.0)
    rows, is_used = WeightedRows.of(x, weights), weights > 0
    inherited = maximised(emission, base.log_density, rows, frozen)
    # The own maximum is sought from the fit's estimates, at which the own density is known to be
    # finite.
    best = maximised(emission, checked_log_density, rows, frozen)
    gains = checked_log_density(best, x) - checked_log_density(inherited, x)
    return float(weights[is_used] @ gains[is_used])


def _changes_in_proportion(
    emission: Emission, x: Array, coordinates: Coordinates[Emission], parameter: str
) -> bool:
    """Whether a parameter changes the own and the inherited log-densities in one proportion.

    The two then have the same maximum. That is so if the subclass only adds a term that has no
    parameters, or multiplies the log-density by a positive number. This test is much quicker than
    `_shortfall`.
    """
    base: Any = emission._built_in_class

    def tables(own: Emission) -> Array:
        return np.array([checked_log_density(own, x), base.log_density(own, x)])

    before, vector = tables(emission), coordinates.encode(emission)
    is_used = np.isfinite(before).all(0) & (before[0] > before[0].max(1, keepdims=True) - _FAR)
    shift, place = np.zeros(len(vector)), coordinates.spans[parameter].place
    shift[place] = np.random.default_rng(0).uniform(0.01, 0.02, len(vector))[place]
    shift *= np.where(vector, abs(vector), 1.0)
    own = inherited = np.zeros(0)
    for _ in range(8):  # A large change would hide a small difference, so the shift is shortened.
        with suppress(ValueError):  # The class may reject the values.
            moved = [tables(coordinates.decode(vector + s, emission)) for s in (shift, -shift)]
            own, inherited = np.hstack([(table - before)[:, is_used] for table in moved])
            if abs(inherited).sum() <= len(inherited) and np.isfinite(own).all():
                break
        shift /= 100
    factor = abs(own).sum() / (abs(inherited).sum() or 1.0)
    rounding = 1e-9 * (1 + abs(before[0][is_used]).max(initial=0))
    slack = 1e-4 * (abs(own) + abs(own).sum() / max(len(own), 1)) + rounding
    return not (abs(own - factor * inherited) > slack).any()
