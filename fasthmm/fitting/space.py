"""All the free parameters of a model, as one vector of unconstrained coordinates."""

from collections.abc import Iterator

import numpy as np

from ..data.checks import Array
from ..inference import Model
from ..parameters import Coordinates
from ..parameters.coordinates import Span
from ..statistics import Statistics
from .mstep import MStep


class Space:
    """The `Coordinates` of the start, the transitions and the emission, one after another.

    Given the model's `statistics`, coefficients refer to centred and whitened covariates and
    regressors. `owners` has each coordinate's state, or K if all states share the coordinate, or
    K + 1 if it belongs to the start.
    """

    def __init__(self, model: Model, m_step: MStep, statistics: Statistics | None = None) -> None:
        frozen, k = m_step.frozen_by_part(model), model.n_states
        whitenings = {
            part: own._whitening(statistics._read_by(part))
            for part, own in model.parts.items()
            if statistics
        }
        self.parts: dict[str, tuple[Coordinates, slice]] = {}
        self.size = 0
        for part, instance in model.parts.items():
            coordinates = Coordinates(instance, frozen[part], whitenings.get(part))
            self.parts[part] = coordinates, slice(self.size, self.size + coordinates.size)
            self.size += coordinates.size
        self.owners = np.empty(self.size, np.intp)
        for part, name, span, place in self.spans():
            shape, axes = span.origin.shape, model.parts[part].parameters[name].axes
            if part == "start" or axes[:1] != ("K",) or shape[0] != k:
                self.owners[place] = k + (part == "start")
            else:
                states = np.arange(k).repeat(span.origin.size // k).reshape(shape)
                self.owners[place] = span.gather(states)

    def spans(self) -> Iterator[tuple[str, str, Span, slice]]:
        """Each parameter's part, name and span, and its place in the whole vector."""
        for part, (coordinates, within) in self.parts.items():
            for name, span in coordinates.spans.items():
                first, stop = within.start + span.place.start, within.start + span.place.stop
                yield part, name, span, slice(first, stop)

    def encode(self, model: Model) -> Array:
        pieces = [np.empty(0)]
        for (own, _), instance in zip(self.parts.values(), model.parts.values()):
            values = instance._parameter_values() if own.size else {}
            pieces += [span.encode(values[name]) for name, span in own.spans.items()]
        return np.concatenate(pieces)

    def decode(self, vector: Array, like: Model) -> Model:
        pairs = zip(self.parts.values(), like.parts.values())
        return like.with_parts([own.decode(vector[at], instance) for (own, at), instance in pairs])

    def spreads(self, model: Model, statistics: Statistics) -> Array:
        """Roughly, the standard error of each coordinate from one observation of its state."""
        spreads = np.empty(self.size)
        for (part, (own, within)), instance in zip(self.parts.items(), model.parts.values()):
            if own.size:
                spreads[within] = own.spreads(instance, instance._units(statistics._read_by(part)))
        return spreads

    def counts(self, statistics: Statistics) -> Array:
        """The expected number of observations that inform each coordinate.

        For a coordinate of one state, this is the number of visits to that state. For a shared
        coordinate it is the number of all steps, and for the start it is the number of first steps.
        """
        amount = statistics.n_observations
        counts = np.concatenate([statistics.visits, [amount, statistics.start.sum()]])
        return (counts + 1e-9 * amount)[self.owners]
