"""The base of the five built-in estimators, whose attributes describe a native emission."""

from itertools import islice
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import check_random_state

from ..data.checks import Array
from ..data.sources import Batch
from ..fitting.mstep import MStep
from ..inference import Model
from ..model import core_of
from .em import BaseHMM, Stats
from .inputs import is_one, require_shape
from .iterations import Iterations
from .monitor import ConvergenceMonitor

_HOOKS_OF_AN_ITERATION = (
    "_do_estep",
    "_initialize_sufficient_statistics",
    "_estep_begin",
    "_compute_log_likelihood",
    "_compute_likelihood",
    "_accumulate_sufficient_statistics",
    "_needs_sufficient_statistics_for_mean",
    "_needs_sufficient_statistics_for_covars",
    "_compute_lower_bound",
    "_do_mstep",
)
_FEWEST_NATIVE_ITERATIONS = 3  # Fewer would not repay the time to set up the optimiser.


class BuiltInHMM(BaseHMM):
    """An estimator that converts its attributes to and from one of the native families."""

    _fh_parameter_names: ClassVar[dict[str, str]]
    """Maps each letter of `params` to the native parameter's name, as used in `frozen`."""

    def _fh_to_emission(self) -> Any:
        raise NotImplementedError

    def _fh_from_emission(self, emission: Any, params: str) -> None:
        """Set the attributes that `params` names to writable copies of the emission's arrays."""
        raise NotImplementedError

    def _fh_n_emission_scalars(self) -> dict[str, int]:
        raise NotImplementedError

    def _fh_emission(self) -> Any:
        return self._fh_cached(
            "_fh_emission_cache", self._fh_emission_attributes, self._fh_to_emission
        )

    def _fh_set_emission(self, emission: Any) -> None:
        self._fh_from_emission(emission, self.params)
        # The emission is cached only for our own classes, since a subclass's setter may have stored
        # other values.
        if type(self).__module__.startswith("fasthmm."):
            self._fh_emission_cache = self._fh_contents(self._fh_emission_attributes), emission

    def _fh_native_m_step(self, X: Array, stats: Stats) -> MStep | None:
        """Return a native M-step equivalent to `_do_mstep`, or None if the priors prevent that."""
        if not (is_one(self.startprob_prior) and is_one(self.transmat_prior)):
            return None
        return MStep(
            frozen=self._fh_frozen({"s": "start", "t": "transitions"} | self._fh_parameter_names)
        )

    def _fh_frozen(self, names: dict[str, str]) -> list[str]:
        """Return the native names whose letters are not in `params`."""
        return [name for letter, name in names.items() if letter not in self.params]

    def _fh_iterate_natively(self, X: Array, lengths: Array, stats: Stats, n_iter: int) -> int:
        monitor = self.monitor_
        if n_iter < _FEWEST_NATIVE_ITERATIONS or self._fh_is_customised():
            return 0
        if (m_step := self._fh_native_m_step(X, stats)) is None:
            return 0
        model = core_of(self._fh_native(check=False))
        iterations = Iterations(model, Batch.read(model.schema, X, lengths), m_step)
        try:
            for log_prob in islice(iterations, n_iter):
                monitor.report(log_prob)
                if monitor.converged:
                    break
        finally:  # After Ctrl-C too, the estimator has the parameters that the fit has reached.
            if iterations.n_done:
                self._fh_set_parameters(iterations.model())
        return iterations.n_done

    def _fh_set_parameters(self, model: Model) -> None:
        """Set the attributes that `params` names."""
        if "s" in self.params:
            self.startprob_ = model.start_probs.copy()
        if "t" in self.params:
            self.transmat_ = model.public_part("transitions").copy()
        if not set(self._fh_parameter_names).isdisjoint(self.params):
            self._fh_set_emission(model.emission)

    def _fh_is_customised(self) -> bool:
        """Whether a user's code could observe or change an iteration."""
        hooks = [hook for hook in _HOOKS_OF_AN_ITERATION if hasattr(self, hook)]
        return (
            not type(self).__module__.startswith("fasthmm.")
            or any(map(self._fh_is_overridden, hooks))
            or type(self.monitor_) is not ConvergenceMonitor
            or self._fh_is_overridden("report", self.monitor_)
        )

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        if getattr(self, "n_features", None) is None:
            self._check()
        k = self.n_components
        return {"s": k - 1, "t": k * (k - 1), **self._fh_n_emission_scalars()}

    def _fh_check_table(self, name: str) -> Array:
        """Check the shape of a parameter that has a row for each state."""
        array = self._fh_attribute(name)
        if array.ndim < 2:
            setattr(self, name, array := np.atleast_2d(array))
        width = getattr(self, "n_features", None) or array.shape[1]
        require_shape(name, array, "n_components, n_features", (self.n_components, width))
        self.n_features = width
        return array

    def _fh_lasting_generator(self) -> np.random.RandomState:
        """Return the random generator, and store it in `random_state` as hmmlearn does.

        The generator replaces a seed, so later calls continue the same stream of numbers.
        """
        rng = check_random_state(self.random_state)
        if self.random_state is not None:
            self.random_state = rng
        return rng
