"""What the five ready-made estimators share: attributes that stand for a native emission."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..data.checks import Array
from .em import BaseHMM
from .inputs import require_shape


class BuiltInHMM(BaseHMM):
    def _to_emission(self) -> Any:
        raise NotImplementedError

    def _from_emission(self, emission: Any, params: str) -> None:
        """Set the attributes that `params` names, as arrays that the user may write to."""
        raise NotImplementedError

    def _n_emission_scalars(self) -> dict[str, int]:
        raise NotImplementedError

    def _emission(self) -> Any:
        return self._cached("_emission_cache", self._emission_attributes, self._to_emission)

    def _set_emission(self, emission: Any) -> None:
        self._from_emission(emission, self.params)
        # A subclass's setter may have stored another value.
        if type(self).__module__.startswith("fasthmm."):
            self._emission_cache = self._contents(self._emission_attributes), emission

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        if getattr(self, "n_features", None) is None:
            self._check()
        k = self.n_components
        return {"s": k - 1, "t": k * (k - 1), **self._n_emission_scalars()}

    def _check_table(self, name: str) -> Array:
        """Check the shape of a parameter that has a row for each state."""
        array = self._attribute(name)
        if array.ndim < 2:
            setattr(self, name, array := np.atleast_2d(array))
        width = getattr(self, "n_features", None) or array.shape[1]
        require_shape(name, array, "n_components, n_features", (self.n_components, width))
        self.n_features = width
        return array

    def _lasting_generator(self) -> np.random.RandomState:
        """As in hmmlearn, a seed becomes a generator, from which later calls go on drawing."""
        rng = check_random_state(self.random_state)
        if self.random_state is not None:
            self.random_state = rng
        return rng
