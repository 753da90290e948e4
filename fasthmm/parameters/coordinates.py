"""The free parameters as one unconstrained vector, for extrapolation and differentiation."""

from collections.abc import Collection, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ..data.checks import Array
from .constraints import restrictions_in
from .declaration import Parametric
from .ranges import Range
from .whitening import Whitening, without_redundant

P = TypeVar("P", bound=Parametric)


class Span(NamedTuple):
    """One parameter's place in the vector."""

    range: Range
    origin: Array
    """The values that the coordinates were laid out for."""
    free: Array | None
    """Which entries have a coordinate; None for all."""
    place: slice
    whitening: Whitening | None = None
    basis: Array | None = None
    """If some entries depend on the free ones: the effect of each free entry on all entries."""
    at_origin: Array | float = 0.0
    """The coordinates of `origin`, which the entries that are not free keep."""

    def gather(self, array: Array) -> Array:
        """The free entries of `array`, flattened. It may have leading axes, for several models."""
        if self.free is not None:
            return array[..., self.free]
        return array.reshape(*array.shape[: array.ndim - self.origin.ndim], -1)

    def encode(self, values: Array) -> Array:
        """This parameter's part of the vector, from its values."""
        entries = self.gather(self.range.to_coordinates(values, self.origin))
        return self.whitening.whiten(entries) if self.whitening else entries

    def scatter(self, vector: Array) -> Array:
        """The unwhitened coordinates of all entries, fixed ones too, in the parameter's shape."""
        entries, shape = vector[..., self.place], (*vector.shape[:-1], *self.origin.shape)
        if self.whitening:
            entries = self.whitening.unwhiten(entries)
        if self.free is None:
            return entries.reshape(shape)
        coordinates = np.empty(shape)
        coordinates[...] = self.at_origin
        coordinates[..., self.free] = entries
        return coordinates

    def decode(self, vector: Array) -> Array:
        """This parameter's values, from the whole vector."""
        values = self.range.from_coordinates(self.scatter(vector))
        if self.basis is not None:
            offsets = self.origin.ravel() - self.basis @ self.gather(self.origin)
            return (offsets + self.basis @ self.gather(values)).reshape(self.origin.shape)
        return values if self.free is None else np.where(self.free, values, self.origin)

    def pull_back(self, vector: Array, gradient: Array) -> Array:
        """Convert a gradient for the values into one for the coordinates at `vector`."""
        if self.basis is not None:
            by_free, gradient = gradient.ravel() @ self.basis, np.zeros(gradient.shape)
            gradient[self.free] = by_free
        entries = self.gather(self.range.pull_back(self.scatter(vector), gradient))
        return self.whitening.pull_back(entries) if self.whitening else entries


class Coordinates(Generic[P]):
    """The map between a part's free parameters and a vector of unconstrained numbers.

    The layout is computed for `origin`, and is valid for any other part with the same shapes and
    fixed entries.

    There may be more coordinates than degrees of freedom, because a distribution has a coordinate
    for each entry. Fixed entries, frozen parameters and classes without declarations have no
    coordinates. If `frozen` is a `Restrictions`, entries that share a value share a coordinate.

    `whitenings` is the result of `origin._whitening`. In the parameters that are named in `pruned`,
    the coefficient of a constant or collinear column has no coordinate.
    """

    def __init__(
        self,
        origin: P,
        frozen: Collection[str] = (),
        whitenings: Mapping[str, Array] | None = None,
        pruned: Collection[str] = (),
    ) -> None:
        self.spans: dict[str, Span] = {}
        self.size = 0
        if not origin._is_declared:
            return
        for name, values in origin._parameter_values().items():
            if name in frozen:
                continue
            own, free, basis = origin.parameters[name].range, ~origin._fixed_entries[name], None
            if constraint := restrictions_in(frozen).constraints.get(name):
                free = ~constraint.held
                if constraint.couples:
                    own, (free, basis) = own.of_one_entry(), constraint.basis(values)
            matrix = whitenings.get(name) if whitenings else None
            if name in pruned and matrix is not None and not matrix.diagonal().all():
                free, basis = without_redundant(matrix, free, basis)
            if not (n := int(np.count_nonzero(free))):
                continue
            place, self.size = slice(self.size, self.size + n), self.size + n
            whitening = None if matrix is None else Whitening(matrix, free, basis)
            span = Span(own, values, None, place, whitening, basis)
            if n < free.size or basis is not None:
                span = span._replace(free=free, at_origin=own.to_coordinates(values, values))
            self.spans[name] = span

    @property
    def has_units(self) -> Array:
        """Which coordinates have a size that depends on the units of the data."""
        flags = np.empty(self.size, bool)
        for span in self.spans.values():
            flags[span.place] = span.range.has_units
        return flags

    def spreads(self, instance: P, units: Mapping[str, Array]) -> Array:
        """Roughly, each coordinate's standard error from one observation, given `_units`."""
        spreads = np.empty(self.size)
        for name, span in self.spans.items():
            own = units.get(name, np.ones(span.origin.shape))
            if span.whitening:
                own = np.broadcast_to(
                    own[..., :1] if instance._intercepts_have_units else 1.0, own.shape
                )
            elif span.basis is not None:
                own = own * instance.parameters[name].range.entry_units(span.origin)
            spreads[span.place] = span.range.spread * span.gather(own)
        return spreads

    def pull_back(self, vector: Array, gradients: Mapping[str, Array]) -> Array:
        """Convert the gradients for the parameters into one for the coordinates at `vector`."""
        return np.concatenate(
            [own.pull_back(vector, gradients[name]) for name, own in self.spans.items()]
        )

    def encode(self, instance: P) -> Array:
        vector = np.empty(self.size)
        if self.spans:
            values = instance._parameter_values()
            for name, span in self.spans.items():
                vector[span.place] = span.encode(values[name])
        return vector

    def decode(self, vector: Array, like: P) -> P:
        """Return a copy of `like` with the parameter values that the vector encodes."""
        if not self.spans:
            return like
        return like._with_values({name: span.decode(vector) for name, span in self.spans.items()})
