"""The M-step, and the objective that it maximises."""

import math
import reprlib
from collections.abc import Callable, Collection, Mapping
from copy import copy
from numbers import Real
from typing import Any

import numpy as np

from ..data.checks import Array
from ..emissions import Emission
from ..inference import Model
from ..parameters.constraints import NONE, Restrictions
from ..parameters.coordinates import Coordinates
from ..parameters.restricted import restricted_update
from ..parameters.updating import objective_prior, updated, with_prior
from ..statistics import Statistics
from ..transitions import Start, Transitions
from .constraints import reparametrised, require_equal, restrictions
from .entries import NO_ENTRIES, ByName, EntryOptions, Frozen, aliases, unknown_name
from .priors import log_prior_of_entries, with_pseudocounts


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
        raise ValueError(
            "the statistics come from another model, which has another kind of transitions. "
            "Compute them with model.statistics(x) on this model"
        )
    if bool(model.start.n_covariates) == (statistics.of_start is None):
        raise ValueError(
            "the statistics come from another model, which has another kind of initial "
            "distribution. Compute them with model.statistics(x) on this model"
        )
    like, emission = statistics.emission, model.emission
    if emission._is_compiled:
        like = emission._from_sums(np.zeros(sum(part.n_sums for part in emission._densities(True))))
    statistics.require_like(model.n_states, like)


def log_prior(model: Model) -> float:
    """The log-prior of the transitions and the emission, for a pseudocount of 1."""
    return objective_prior(model.transitions) + objective_prior(model.emission)


class MStep:
    """The M-step, with its priors and its frozen and equal parameters.

    With `smooths_start`, the start has a weak Dirichlet prior: a pseudocount of at least 1/K, where
    K counts the states in which a sequence may begin.

    `covariance_prior` is for an emission that is one family with Gaussian noise. It stacks a
    scatter matrix and a count, each in the shape of the covariances, which are added to those of
    the data. The objective omits this prior, so it may be used only in EM without acceleration.
    """

    # The defaults serve older pickles too, which lack these attributes.
    covariance_prior: Array | None = None
    entries = NO_ENTRIES

    def __init__(
        self,
        pseudocount: float | ByName = 0.0,
        frozen: Frozen = (),
        equal: ByName | None = None,
        prior_sds: ByName | None = None,
        *,
        smooths_start: bool = False,
        covariance_prior: Array | None = None,
    ) -> None:
        counts = pseudocount if isinstance(pseudocount, Mapping) else None
        if counts is None and not isinstance(pseudocount, (float, Real)):
            raise TypeError(
                "pseudocount must be a number, or a dict from the names of parameters to arrays, "
                f'such as {{"transitions": counts}}, not {reprlib.repr(pseudocount)}'
            )
        self.pseudocount = non_negative("pseudocount", pseudocount) if counts is None else 0.0
        self.smooths_start = smooths_start and "start" not in (counts or ())
        self.covariance_prior = covariance_prior
        self.frozen, masks = _names_and_masks(frozen)
        if masks or not (counts is equal is prior_sds is None):
            self.entries = EntryOptions.checked(masks, equal, counts, prior_sds)

    def changed(self, **attributes: Any) -> "MStep":
        other = copy(self)
        vars(other).update(attributes)
        return other

    def without_priors(self) -> "MStep":
        return MStep().changed(frozen=self.frozen, entries=self.entries.without_priors())

    def reordered(self, model: Model, order: Array) -> "MStep":
        """The same M-step for the model with its states in this order."""
        return self.changed(entries=self.entries.reordered(model, order)) if self.entries else self

    # What is free

    def frozen_by_part(self, model: Model) -> dict[str, Restrictions]:
        """Each part's frozen parameters, by its own names for them, and its other restrictions."""
        found = dict.fromkeys(model.parts, NONE)
        if self.frozen:
            known = ["start", "transitions"] + ["emission"] * (
                model.emission._as_given() is not None
            )
            for (part, name), names in aliases(model):
                known += names
                if part in self.frozen or self.frozen.intersection(names):
                    found[part] = Restrictions(found[part] | {name})
            if unknown := sorted(self.frozen.difference(known), key=str):
                raise unknown_name("frozen", unknown[0], known, model)
        return restrictions(self.entries, model, found) if self.entries else found

    def count_free(self, model: Model) -> int:
        """The number of the model's free parameters."""
        total = 0
        for (part, instance), frozen in zip(
            model.parts.items(), self.frozen_by_part(model).values()
        ):
            if part not in self.frozen:
                names = {*frozen, *frozen.constraints}
                total += instance._count_free(names) if names else instance.n_parameters
                for name, constraint in frozen.constraints.items():
                    total += constraint.count(instance._uncounted_entries()[name])
        return total

    def count_redundant(self, model: Model, statistics: Statistics) -> int:
        """The number of constrained coefficients that belong to constant or collinear columns.

        `count_free` includes them, since the model does not know which of its columns are
        redundant.
        """
        total = 0
        for part, frozen in self.frozen_by_part(model).items() if self.entries else ():
            instance = model.parts[part]
            whitenings = (
                instance._whitening(statistics._read_by(part)) if frozen.constraints else {}
            )
            if names := whitenings.keys() & frozen.constraints:
                others = Restrictions.of(instance.parameters.keys() - names, frozen.constraints, {})
                total += Coordinates(instance, others, whitenings).size
                total -= Coordinates(instance, others, whitenings, names).size
        return total

    def feasible(self, model: Model, given: Model | None = None) -> Model:
        """A nearby model that meets the constraints, with the frozen values of `given`."""
        if not self.entries:
            return model
        model, parts = reparametrised(self.entries, model), []
        for part, frozen in self.frozen_by_part(model).items():
            if given is None and len(frozen):
                require_equal(self.entries, model, part, frozen)
            values, kept = (
                own.parts[part]._parameter_values() if frozen.constraints else {}
                for own in (model, given or model)
            )
            nearest = {n: own.nearest(values[n], kept[n]) for n, own in frozen.constraints.items()}
            changed = {name: own for name, own in nearest.items() if own is not values[name]}
            parts.append(model.parts[part]._with_values(changed) if changed else model.parts[part])
        other = model.with_parts(parts)
        return model if other.has_parts_of(model) else other

    # The objective and its maximum

    def start_pseudocount(self, model: Model) -> float:
        if not self.smooths_start:
            return self.pseudocount
        return max(self.pseudocount, 1 / (model.start.n_parameters + 1))

    def update(self, model: Model, statistics: Statistics) -> Model:
        """Run one M-step from `model`, which must be `feasible`."""
        frozen, pseudocount = self.frozen_by_part(model), self.pseudocount
        statistics = with_pseudocounts(self.entries, model, statistics)
        start = updated(
            model.start,
            statistics._read_by("start"),
            self.start_pseudocount(model),
            frozen["start"],
        )
        transitions, emission = model.transitions, model.emission
        if "transitions" not in self.frozen:
            transitions = self._new_transitions(
                start, transitions, statistics, frozen["transitions"]
            )
        if self.covariance_prior is not None:
            update: Callable[..., Emission] = emission.update
            emission = update(
                statistics.emission, pseudocount, frozen["emission"], self.covariance_prior
            )
        elif "emission" not in self.frozen:
            emission = updated(emission, statistics.emission, pseudocount, frozen["emission"])
        return Model(start, transitions, emission, model.names, model.headers)

    def _new_transitions(
        self, start: Start, transitions: Transitions, statistics: Statistics, frozen: Restrictions
    ) -> Transitions:
        def update(own: Transitions, names: Collection[str]) -> Transitions:
            return start.update_transitions(own, statistics, self.pseudocount, names)

        def gradient(own: Transitions) -> dict[str, Array]:
            return with_prior(own, start.transitions_gradient(own, statistics), self.pseudocount)

        if not (frozen.by_entry and transitions._is_compiled):
            return update(transitions, frozen)
        own = statistics.transitions
        adapted = transitions._adapted_to(own)
        return restricted_update(adapted, own, frozen, update, gradient, bool(start.parameters))

    def objective(self, model: Model, statistics: Statistics) -> float:
        """The log-likelihood of the data, plus the log-density of the priors up to a constant."""
        total = statistics.log_likelihood
        if self.pseudocount:
            if "transitions" not in self.frozen:  # the prior must be the one that `update` uses
                transitions = model.transitions._adapted_to(statistics.transitions)
                model = model.replaced(transitions=transitions)
            total += self.pseudocount * log_prior(model)
        if self.pseudocount or self.smooths_start:
            total += self.start_pseudocount(model) * model.start._log_prior()
        return total + log_prior_of_entries(self.entries, model) if self.entries else total


def _names_and_masks(frozen: Any) -> tuple[frozenset[str], dict[str, Any]]:
    """Split the argument `frozen` into the names of whole parameters, and masks of entries."""
    if not hasattr(frozen, "items"):
        try:
            return frozenset([frozen] if isinstance(frozen, str) else frozen or ()), {}
        except (TypeError, ValueError):  # An array raises ValueError, as it has no truth value.
            raise TypeError(
                "frozen must be a list of parameter names, or a dict from parameter names to "
                f"masks, not {reprlib.repr(frozen)}"
            ) from None
    for name, mask in frozen.items():
        if np.asarray(mask).dtype != bool:
            raise TypeError(
                f"frozen[{name!r}] must be a mask of True and False, not {mask!r}. An entry is "
                "frozen at the value that it has in the starting model"
            )
    names = frozenset(name for name, mask in frozen.items() if np.ndim(mask) == 0 and mask)
    return names, {name: mask for name, mask in frozen.items() if np.ndim(mask)}
