"""The delta method: standard errors of any function of a model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...data.checks import Array
from ...inference import Model
from .chart import Neighbourhood
from .information import Information

Function = Callable[[Model], dict[str, Array]]


class DeltaMethod(NamedTuple):
    neighbourhood: Neighbourhood
    information: Information

    def of(self, function: Function) -> dict[str, tuple[Array, Array]]:
        """For each of the function's arrays, its `Estimate.root` and its unidentified entries."""
        here, information, found = function(self.neighbourhood.model), self.information, {}
        determined = self._changes(function, here, information.determined)
        undetermined = self._changes(function, here, information.undetermined)
        for name, values in here.items():
            root = determined[name] @ information.root
            errors = np.hypot.reduce(root, 1, initial=0.0, keepdims=True)
            rounding = 8 * np.spacing(abs(values).reshape(-1, 1))
            is_moved = abs(undetermined[name]) > 3 * information.lengths * errors + rounding
            found[name] = root, is_moved.any(1).reshape(values.shape)
        return found

    def _changes(
        self, function: Function, here: dict[str, Array], steps: Array
    ) -> dict[str, Array]:
        """How much each step changes each entry, as arrays (entries, steps)."""
        changes = {name: np.zeros((values.size, len(steps))) for name, values in here.items()}
        for n, step in enumerate(steps):
            above, below = (self._after(function, own) or here for own in (step, -step))
            for name in here:
                high, low = above[name], below[name]
                change = np.subtract(high, low, out=np.zeros(high.shape), where=high != low)
                changes[name][:, n] = change.ravel() / 2
        return changes

    def _after(self, function: Function, step: Array) -> dict[str, Array] | None:
        try:
            model = self.neighbourhood.at(step)
            _ = model.start_probs
        except ValueError:  # An undetermined step may lead to values that a constructor refuses.
            return None
        return function(model)
