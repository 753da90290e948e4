"""Which states have collapsed onto a few values, where the likelihood has no maximum."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from ..data.checks import Array
from ..data.sources import Batch, Source
from ..emissions import Emission
from ..emissions.base import unwrapped, where_predicted
from ..emissions.collapse import RowSample, collapsed_shares
from ..inference import Model
from ..inference.expectation import e_step
from ..parameters.maximum import stopping_early
from ..statistics import Statistics
from .mstep import MStep

_shares: WeakKeyDictionary[Statistics, Array] = WeakKeyDictionary()
"""A cache. A search needs the shares of one E-step many times, and each costs a pass over the
data."""


def _has_free_spread(model: Model, m_step: MStep) -> bool:
    """Whether the variance floor of a built-in family could act on any parameter."""
    if not (frozen := m_step.frozen_by_part(model)["emission"]):
        return True
    for factor, _, frozen_names in _factors(model.emission, frozen):
        leaf = unwrapped(factor)
        if leaf._is_compiled and set(leaf._spread_names()) - frozen_names:
            return True
    return False


def collapsed_counts(model: Model, statistics: Statistics, source: Source, m_step: MStep) -> Array:
    """For each state, the number of values onto which it has collapsed.

    A built-in family computes this from its statistics. A user-defined family is tested on a sample
    of the data.
    """
    emission, counts = model.emission, np.zeros(model.n_states)
    if _has_free_spread(model, m_step):
        counts += emission._collapsed(statistics.emission)
    if not emission._is_compiled and "emission" not in m_step.frozen:
        if statistics not in _shares:
            sample = sample_of_rows(model, source)
            frozen = m_step.frozen_by_part(model)["emission"]
            _shares[statistics] = _shares_of_own_factors(model, sample, frozen)
        counts = np.maximum(counts, _shares[statistics] * statistics.visits)
    return counts


def flat_directions(model: Model, statistics: Statistics, m_step: MStep) -> int:
    """The number of directions in which the data is constant, so that the variance floor acts."""
    is_free = _has_free_spread(model, m_step)
    return model.emission._flat_directions(statistics.emission) if is_free else 0


def is_on_a_floor(model: Model, statistics: Statistics, source: Source, m_step: MStep) -> bool:
    """Whether some state has collapsed, or the data does not vary in some direction."""
    is_flat = flat_directions(model, statistics, m_step)
    return bool(is_flat or collapsed_counts(model, statistics, source, m_step).any())


def sample_of_rows(model: Model, source: Source) -> RowSample:
    """Return a sample of each state's rows, for a model with a user-defined family."""
    return source.sum(partial(_sample, model), model.schema)


def _sample(model: Model, index: int, batch: Batch) -> RowSample:
    return cast(RowSample, e_step(model, batch, RowSample.of).emission)


def _shares_of_own_factors(model: Model, sample: RowSample, frozen: Collection[str]) -> Array:
    """For each state, the fraction of its data on which user-defined families have collapsed.

    The fractions of the emission's independent parts are added up.
    """
    shares = np.zeros(model.n_states)
    for factor, columns, own_frozen in _factors(model.emission, frozen):
        if not factor._is_compiled:
            x = sample.rows[:, columns]
            posteriors = where_predicted(factor, x, sample.posteriors)
            shares += collapsed_shares(factor, x, posteriors, own_frozen)
    return shares


def _factors(
    emission: Emission, frozen: Collection[str]
) -> Iterator[tuple[Emission, slice, set[str]]]:
    """Yield each independent part of the emission, its columns and its frozen parameters.

    The frozen parameters are given by the part's own names for them.
    """
    names = iter(emission.parameters)  # The emission lists its factors' parameters in order.
    for factor, columns in emission._factors():
        yield (
            factor,
            columns,
            {own for own, name in zip(factor.parameters, names) if name in frozen},
        )


def guarded_update(model: Model, statistics: Statistics, source: Source, m_step: MStep) -> Model:
    """Run the M-step, but keep the old emission if a collapse makes a user's `update` fail.

    That happens when the family's constructor refuses a spread of 0. The fit then ends with a
    warning that names the state.
    """
    try:
        with stopping_early(np.inf):
            return m_step.update(model, statistics)
    except ValueError:
        if (
            model.emission._is_compiled
            or not collapsed_counts(model, statistics, source, m_step).any()
        ):
            raise
    return m_step.changed(frozen=m_step.frozen | {"emission"}).update(model, statistics)
