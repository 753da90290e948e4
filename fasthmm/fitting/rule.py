"""The M-step, and the objective that it raises."""

import math
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from ..checks import Array
from ..emissions.base import BuiltIn
from ..inference import Inference
from ..statistics import Statistics, normalised

Model = TypeVar("Model", bound=Inference)


def non_negative(name: str, value: Any) -> float:
    if not isinstance(value, (float, Real)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite, and 0 or more, not {value}")
    return float(value)


def exits(model: Inference) -> Array:
    """Each state's distribution over what comes next, the end included."""
    if model.end is None:
        return model.transitions
    return np.column_stack([model.transitions, model.end])


def require_own(model: Inference, statistics: Statistics) -> None:
    if not isinstance(statistics, Statistics):
        found = type(statistics).__name__
        raise TypeError(f"statistics must be the result of model.statistics(x), not {found}")
    emission = model.emission
    if isinstance(emission, BuiltIn) and emission.is_compiled:
        like = emission.from_sums(np.zeros(sum(part.n_sums for part in emission.densities(True))))
    else:
        like = emission and statistics.emission
    statistics.require_like(model.n_states, like)


class Rule:
    """What an update adds to the counts, and which parameters it leaves alone."""

    def __init__(self, pseudocount: float = 0.0, frozen: Any = ()) -> None:
        self.pseudocount = non_negative("pseudocount", pseudocount)
        try:
            self.frozen = frozenset([frozen] if isinstance(frozen, str) else frozen or ())
        except TypeError:
            raise TypeError(f"frozen must be a list of parameter names, not {frozen!r}") from None

    def check(self, model: Inference) -> None:
        if not self.frozen:
            return
        names = ["start", "transitions", *["end"] * (model.end is not None)]
        if model.emission is not None:
            names += ["emission", *getattr(model.emission, "parameter_names", ())]
        if unknown := sorted(self.frozen.difference(names), key=str):
            raise ValueError(f"frozen names {unknown[0]!r}, but this model has only {names}")

    def update(self, model: Model, statistics: Statistics) -> Model:
        start, emission = model.start, model.emission
        if "start" not in self.frozen:
            start = normalised(statistics.start, start, self.pseudocount)
        if emission is not None and "emission" not in self.frozen:
            if isinstance(emission, BuiltIn):
                emission = emission.update(statistics.emission, self.pseudocount, self.frozen)
            else:
                emission = emission.update(statistics.emission)
        transitions, end = self._moves(model, statistics)
        return type(model)(start, transitions, emission, end)

    def _moves(self, model: Inference, statistics: Statistics) -> tuple[Array, Array | None]:
        before, end = model.transitions, model.end
        if "transitions" in self.frozen:  # which leaves `end` no freedom either
            return before, end
        if end is None:
            return normalised(statistics.transitions, before, self.pseudocount), None
        if "end" in self.frozen:
            going_on = before.sum(1, keepdims=True)
            before = before / np.where(going_on > 0, going_on, 1.0)
            return going_on * normalised(statistics.transitions, before, self.pseudocount), end
        counts = np.column_stack([statistics.transitions, statistics.end])
        both = normalised(counts, exits(model), self.pseudocount)
        return both[:, :-1], both[:, -1]

    def objective(self, model: Inference, statistics: Statistics) -> float:
        """The log-likelihood of the data, and of the pseudocounts as if they had been seen."""
        if not self.pseudocount:
            return statistics.log_likelihood
        prior = sum(np.log(table[table > 0]).sum() for table in (model.start, exits(model)))
        if isinstance(model.emission, BuiltIn):
            prior += model.emission.log_prior()
        return float(statistics.log_likelihood + self.pseudocount * prior)
