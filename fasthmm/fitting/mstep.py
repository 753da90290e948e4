"""The M-step, and the objective that it raises."""

import math
from collections.abc import Callable, Collection
from numbers import Real
from typing import Any

import numpy as np

from ..data.checks import Array
from ..emissions import Emission
from ..inference import Model
from ..parameters.updating import objective_prior, updated
from ..statistics import Statistics

_NONE: frozenset[str] = frozenset()


def non_negative(name: str, value: Any) -> float:
    if not isinstance(value, (float, Real)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite, and 0 or more, not {value}")
    return float(value)


def require_own(model: Model, statistics: Statistics) -> None:
    """Raise unless the statistics are of the kind and shape that this model's E-step gives."""
    if not isinstance(statistics, Statistics):
        found = type(statistics).__name__
        raise TypeError(f"statistics must be the result of model.statistics(x), not {found}")
    if not model.transitions._can_use(statistics.transitions):
        raise ValueError("statistics are of another model: they count another kind of transitions")
    like, emission = statistics.emission, model.emission
    if emission._is_compiled:
        like = emission._from_sums(np.zeros(sum(part.n_sums for part in emission._densities(True))))
    statistics.require_like(model.n_states, like)


def log_prior(model: Model) -> float:
    """The log-prior of the transitions and the emission, for a pseudocount of 1."""
    return objective_prior(model.transitions) + objective_prior(model.emission)


class MStep:
    """The M-step, with the pseudocount that it adds and the parameters that it leaves frozen.

    With `smooths_start`, the start has a weak Dirichlet prior: a pseudocount of at least 1/K, where
    K counts the states in which a sequence may begin.

    `covariance_prior` is for an emission that is one family with Gaussian noise. It stacks a
    scatter and a count, each in the covariances' shape, which are added to the data's. The
    objective leaves it out, so it suits only EM with no acceleration.
    """

    covariance_prior: Array | None = None  # The default serves older pickles, which lack it.

    def __init__(
        self,
        pseudocount: float = 0.0,
        frozen: Collection[str] = (),
        smooths_start: bool = False,
        covariance_prior: Array | None = None,
    ) -> None:
        self.pseudocount = non_negative("pseudocount", pseudocount)
        self.smooths_start, self.covariance_prior = smooths_start, covariance_prior
        if hasattr(frozen, "items"):
            raise TypeError(
                "frozen must be a list of parameter names, and each parameter is frozen as a "
                "whole, so the values of a dict would be ignored. Pass list(frozen.keys())"
            )
        try:
            self.frozen = frozenset([frozen] if isinstance(frozen, str) else frozen or ())
        except TypeError:
            raise TypeError(f"frozen must be a list of parameter names, not {frozen!r}") from None

    def frozen_by_part(self, model: Model) -> dict[str, frozenset[str]]:
        """Each part's frozen parameters, by its own names for them."""
        found = {"start": _NONE, "transitions": _NONE, "emission": _NONE}
        if not self.frozen:
            return found
        known = ["start", "transitions"]
        if model.emission._as_given() is not None:
            known.append("emission")
        for part, instance in model.parts.items():
            for name in instance.parameters:
                public = model.public_name(part, name)
                aliases = [public.rpartition(".")[2], public] if part == "emission" else [public]
                known += aliases
                if part in self.frozen or self.frozen.intersection(aliases):
                    found[part] |= {name}
        if unknown := sorted(self.frozen.difference(known), key=str):
            names = list(dict.fromkeys(known))
            raise ValueError(f"frozen names {unknown[0]!r}, but this model has only {names}")
        return found

    def count_free(self, model: Model) -> int:
        """The number of the model's free parameters that are not frozen."""
        frozen = self.frozen_by_part(model)
        return sum(
            instance._count_free(frozen[part]) if frozen[part] else instance.n_parameters
            for part, instance in model.parts.items()
            if part not in self.frozen
        )

    def start_pseudocount(self, model: Model) -> float:
        if not self.smooths_start:
            return self.pseudocount
        return max(self.pseudocount, 1 / (model.start.n_parameters + 1))

    def update(self, model: Model, statistics: Statistics) -> Model:
        frozen, pseudocount = self.frozen_by_part(model), self.pseudocount
        start = updated(
            model.start, statistics.start, self.start_pseudocount(model), frozen["start"]
        )
        transitions, emission = model.transitions, model.emission
        if "transitions" not in self.frozen:
            names = frozen["transitions"]
            transitions = start.update_transitions(transitions, statistics, pseudocount, names)
        if self.covariance_prior is not None:
            update: Callable[..., Emission] = emission.update
            emission = update(
                statistics.emission, pseudocount, frozen["emission"], self.covariance_prior
            )
        elif "emission" not in self.frozen:
            emission = updated(emission, statistics.emission, pseudocount, frozen["emission"])
        return Model(start, transitions, emission, model.names, model.headers)

    def objective(self, model: Model, statistics: Statistics) -> float:
        """The log-likelihood of the data, and of the pseudocounts as if they had been seen."""
        total = statistics.log_likelihood
        if self.pseudocount:
            if "transitions" not in self.frozen:  # the prior must be the one that `update` uses
                transitions = model.transitions._adapted_to(statistics.transitions)
                model = model.with_parts([model.start, transitions, model.emission])
            total += self.pseudocount * log_prior(model)
        if self.pseudocount or self.smooths_start:
            total += self.start_pseudocount(model) * model.start._log_prior()
        return total
