"""Converts an estimator's attributes and hooks to a native model and the data that it reads."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from ..data.checks import Array, count, numbers, require_log_densities
from ..emissions import Emission
from ..engine.markov import logarithm
from ..model import HMM
from ..parameters.checks import distributions
from .inputs import (
    checked_lengths,
    contents,
    in_own_dtype,
    require_shape,
    spans,
    table,
)

CHAIN = "n_components", "implementation", "startprob_", "transmat_"
_OUR_FOLDER = table.__code__.co_filename.removesuffix("inputs.py")

T = TypeVar("T")


class HookedEstimator(BaseEstimator):
    """Builds and caches the native model that the attributes and hooks describe.

    Any attribute may be changed, and any hook replaced, between two calls.

    Every private name that hmmlearn lacks begins with `_fh_`, because a subclass that was written
    for hmmlearn may use any other name. The attributes `_fh_*_cache` are not pickled.
    """

    n_components: int
    n_features: Any
    algorithm: str
    implementation: str
    random_state: Any
    startprob_: Array
    transmat_: Array

    _fh_emission_attributes: ClassVar[tuple[str, ...]] = ()
    """The attributes that `_fh_emission` depends on."""
    _fh_hooks_of_data: ClassVar[tuple[str, ...]] = "_compute_log_likelihood", "_compute_likelihood"
    """The hooks that receive X."""
    _fh_model_cache: tuple[Any, Any] = None, None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {
            name: value
            for name, value in state.items()
            if not (name.startswith("_fh_") and name.endswith("_cache"))
        }

    def _fh_forget_native(self) -> None:
        """Discard the cached model, so that the next one is built from the attributes alone.

        An emission from an M-step also records which of its zeros were estimated.
        """
        self.__dict__.pop("_fh_model_cache", None)
        self.__dict__.pop("_fh_emission_cache", None)

    def _fh_is_overridden(self, hook: str, owner: object = None) -> bool:
        """Whether a subclass, or an assignment, has replaced this package's `hook`.

        The hook is a method of `owner`, which by default is the estimator.
        """
        owner = self if owner is None else owner
        method = getattr(owner, hook)
        try:  # The file is tested and not __module__, which decorators copy.
            file = method.__code__.co_filename
            return method.__self__ is not owner or not file.startswith(_OUR_FOLDER)
        except AttributeError:
            return True

    def _fh_attribute(self, name: str) -> Array:
        """Return a parameter as an array, and store it so that hooks can compute with it."""
        if not hasattr(self, name):
            raise NotFittedError(
                f"this {type(self).__name__} is not fitted yet. Call fit, or set {name.lstrip('_')}"
            )
        if (array := numbers(name, value := getattr(self, name))) is not value:
            setattr(self, name, array)
        return array

    def _check_sum_1(self, name: str) -> None:
        array = self._fh_attribute(name)
        distributions(name, array, ", ".join("K" * array.ndim))

    def _fh_check_settings(self) -> int:
        """Check `implementation` and `n_components`, and return the number of states."""
        if self.implementation not in ("log", "scaling"):
            expected = "implementation must be 'log' or 'scaling'"
            raise ValueError(f"{expected}, not {self.implementation!r}")
        return count("n_components", self.n_components, least=1)

    def _check(self) -> None:
        """Hook: raise a ValueError if a parameter is not valid."""
        k = self._fh_check_settings()
        start, transitions = self._fh_attribute("startprob_"), self._fh_attribute("transmat_")
        require_shape("startprob_", start, "n_components,", (k,))
        require_shape("transmat_", transitions, "n_components, n_components", (k, k))
        self._check_sum_1("startprob_")
        self._check_sum_1("transmat_")

    def _fh_emission(self) -> Emission | None:
        """The native family that the attributes describe, if there is one."""
        return None

    def _fh_has_own_density(self) -> bool:
        is_overridden = self._fh_is_overridden
        return is_overridden("_compute_log_likelihood") or is_overridden("_compute_likelihood")

    def _fh_contents(self, names: tuple[str, ...]) -> list[Any]:
        return contents([getattr(self, name, None) for name in names])

    def _fh_cached(self, cache: str, names: tuple[str, ...], make: Callable[[], T]) -> T:
        """Return `make()`, which is called again only if one of the attributes has changed."""
        known, value = getattr(self, cache, (None, None))
        if known != (now := self._fh_contents(names)):
            value = make()
            setattr(self, cache, (now, value))
        return cast(T, value)

    def _fh_chain(self) -> HMM:
        """The native model without an emission, which takes log-likelihoods as its data."""
        return self._fh_cached(
            "_fh_chain_cache", CHAIN, lambda: HMM(self.startprob_, self.transmat_)
        )

    def _fh_native(self, check: bool = True) -> HMM:
        """Return the model that the attributes describe. It is rebuilt only if they change."""
        if check and self._fh_is_overridden("_check"):
            self._check()
        is_hooked, names = self._fh_has_own_density(), CHAIN + self._fh_emission_attributes
        known, model = self._fh_model_cache
        if known != (now := (is_hooked, self._fh_contents(names))):
            if check and not self._fh_is_overridden("_check"):
                self._check()
                now = is_hooked, self._fh_contents(names)
            model = HMM(self.startprob_, self.transmat_, None if is_hooked else self._fh_emission())
            self._fh_model_cache = now, model
        return model

    def _fh_table(self, X: Any) -> Array:
        """X as a 2-D array. An overridden hook receives it in the user's own dtype."""
        array = table(X)
        if array is not X and any(map(self._fh_is_overridden, self._fh_hooks_of_data)):
            return in_own_dtype(array, X)
        return array

    def _fh_data(self, X: Any, lengths: Any) -> tuple[Array, Array | None]:
        X = self._fh_table(X)
        return X, checked_lengths(lengths, len(X))

    def _fh_model_input(self, model: HMM, X: Array, lengths: Array | None) -> Array:
        """Return the input of `model`: X, or the log-likelihoods that the hooks compute from X."""
        return self._fh_log_likelihoods(X, lengths) if model.emission is None else X

    def _fh_log_likelihoods(self, X: Array, lengths: Array | None) -> Array:
        if self._fh_has_own_density():
            return self._fh_by_sequence("_compute_log_likelihood", X, lengths)
        return self._compute_log_likelihood(X)

    def _fh_by_sequence(self, hook: str, X: Array, lengths: Array | None) -> Array:
        """Call `hook` on each sequence, and return the checked results, concatenated.

        A subclass's density receives one sequence at a time, because it may depend on earlier
        steps.
        """
        name, density, tables = f"{type(self).__name__}.{hook}(X)", getattr(self, hook), []
        for rows in spans(lengths):
            tables.append(numbers(name, density(X[rows])))
            shape = len(X[rows]), self.n_components
            require_shape(name, tables[-1], "n_samples, n_components", shape)
        logs = np.concatenate(tables) if tables[1:] else tables[0]
        require_log_densities(name, logs, lambda row: f"row {row} of X")
        return logs

    def _compute_log_likelihood(self, X: Array) -> Array:
        """Hook: return log P(X[t] | state) for one sequence, (n_samples, n_components)."""
        gives_probabilities = self._fh_is_overridden("_compute_likelihood")
        if gives_probabilities and not self._fh_is_overridden("_compute_log_likelihood"):
            return logarithm(self._compute_likelihood(X))
        return self._fh_built_in_log_likelihood(X)

    def _compute_likelihood(self, X: Array) -> Array:
        """Hook: return P(X[t] | state). A subclass defines this or `_compute_log_likelihood`."""
        is_via_super = self._fh_is_overridden("_compute_likelihood")
        logs = (
            self._fh_built_in_log_likelihood(X) if is_via_super else self._compute_log_likelihood(X)
        )
        with np.errstate(under="ignore"):
            return np.exp(logs)

    def _fh_built_in_log_likelihood(self, X: Array) -> Array:
        if (emission := self._fh_emission()) is None:
            raise NotImplementedError(f"{type(self).__name__} must define _compute_log_likelihood")
        return emission.log_density(numbers("X", X))
