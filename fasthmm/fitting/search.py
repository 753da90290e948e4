"""A model from nothing: many short climbs on a sample, and the best one goes on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import storage
from ..checks import Array, count
from ..emissions import Emission
from ..errors import ImpossibleSequenceError
from ..statistics import normalised
from . import guesses
from .diagnosis import collapsed
from .em import TOL, Climb
from .rule import Rule
from .sample import Sample, draw
from .session import Progress, Session, hand_over
from .sources import Batch, Layout, Source

RESTARTS = 24

_SAMPLE = 30_000  # steps, or more for many states
_ROUNDS = (10, 25, 60, 150, 400)  # updates after which the worse half is dropped
_TIE = 1e-6  # for each observation


def _ranked(climbs: list[tuple[Any, Climb]]) -> list[tuple[Any, Climb]]:
    """Best first. Of climbs that tie the earliest stays, so that rounding picks no winner."""
    distinct: list[tuple[int, float, Any, Climb]] = []
    for origin, climb in climbs:
        faults, loss, slack = int(collapsed(climb).sum()), -climb.objective, climb.slack(_TIE)
        if not any(other[0] == faults and abs(other[1] - loss) <= slack for other in distinct):
            distinct.append((faults, loss, origin, climb))
    return [entry[2:] for entry in sorted(distinct, key=lambda entry: entry[:2])]


@dataclass
class Search:
    kind: type
    n_states: int
    family: Any
    options: dict[str, Any]
    restarts: int
    left_right: bool
    end: bool
    seed: Any

    def __post_init__(self) -> None:
        self.n_states = count("n_states", self.n_states, 1)
        self.restarts = count("restarts", self.restarts, 1)
        if not (isinstance(self.family, type) and issubclass(self.family, Emission)):
            raise TypeError(
                f"family must be a class of emissions, such as fh.Gaussian, not {self.family!r}. "
                "To start from given parameters, use fh.HMM(start, transitions, emission).fit(x)"
            )
        for name in ("left_right", "end"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")

    @property
    def layout(self) -> Layout:
        takes_symbols = getattr(self.family, "takes_symbols", False)
        width = 1 if takes_symbols else getattr(self.family, "n_features", None)
        return Layout(width if isinstance(width, int) else None, takes_symbols, self.n_states)

    def settings(self) -> dict[str, Any]:
        """What a checkpoint must agree on. A generator as the seed has no name to compare."""
        storage.require_built_in(self.family)
        seed = self.seed if isinstance(self.seed, int | np.integer) else None
        own = {name: vars(self)[name] for name in ("n_states", "restarts", "left_right", "end")}
        return {"family": self.family.__name__, **own, "seed": seed, **self.options}

    def _posteriors(self, batch: Batch, states: Array) -> Array:
        k, labels = self.n_states, batch.labels
        posteriors = np.eye(k).take(states, 0)
        if self.layout.takes_symbols:  # or a state would be deaf to the others' symbols
            posteriors = 0.7 * posteriors + 0.3 / k
        if labels is not None:  # a state with labels starts from those alone
            is_known = labels >= 0
            posteriors[:, np.unique(labels[is_known])] = 0
            posteriors[is_known] = np.eye(k)[labels[is_known]]
        if batch.weights is not None:
            posteriors *= np.repeat(batch.weights / batch.weights.mean(), batch.sequences.lengths)[
                :, None
            ]
        return posteriors

    def _chain(self, batch: Batch, states: Array) -> tuple[Array, Array, Array | None]:
        k, length = self.n_states, batch.sequences.lengths.mean()
        start = np.full(k, 1 / k)
        if self.left_right:
            start, leaving = np.eye(k)[0], min(k / length, 0.5)
            transitions = (1 - leaving) * np.eye(k) + leaving * np.eye(k, k=1)
            transitions[-1, -1] = 1
        else:
            uniform = np.full((k, k), 1 / k)
            pairs = np.bincount(states[:-1] * k + states[1:], minlength=k * k).reshape(k, k)
            transitions = 0.7 * normalised(pairs, uniform) + 0.3 * uniform
        if not self.end:
            return start, transitions, None
        end = np.full(k, 1 / (length + 1))
        return start, transitions * (1 - end[:, None]), end

    def _starts(self, batch: Batch, rng: np.random.Generator) -> Iterator[Any]:
        guess = guesses.of_symbols if self.layout.takes_symbols else guesses.of_vectors
        guess = guesses.in_order if self.left_right else guess
        for states in guess(batch.sequences, self.n_states, rng):
            posteriors = self._posteriors(batch, states)
            emission = self.family.initial(batch.sequences.values, posteriors, rng, **self.options)
            start, transitions, end = self._chain(batch, states)
            yield self.kind(start, transitions, emission, end)

    def _entrants(
        self, source: Source, sample: Sample, rule: Rule, rng: np.random.Generator
    ) -> Iterator[tuple[Any, Climb]]:
        is_lone = self.n_states == 1 or source.is_labelled
        for _, model in zip(
            range(1 if is_lone else self.restarts), self._starts(sample.batch, rng)
        ):
            rule.check(model)
            try:
                yield model, Climb(model, sample.batch, rule)
            except ValueError:
                source.statistics(model)  # to name the place in the data, not in the sample
                raise

    def run(self, source: Source, rule: Rule, session: Session) -> Climb:
        """The first step of the final climb, on all the data."""
        rng, limit = np.random.default_rng(self.seed), max(_SAMPLE, 2000 * self.n_states)
        sample = draw(source, self.layout, limit, self.left_right, rng)
        trial = rule
        if sample.share < 1:  # what the sample lacks must stay possible
            unit = 1.0 if sample.batch.weights is None else sample.batch.weights.mean()
            trial = Rule(sample.share * rule.pseudocount + 0.01 * unit, rule.frozen)
        field: list[tuple[Any, Climb]] = []
        sizes = [math.ceil(self.restarts / 2**n) for n in range(len(_ROUNDS))]
        with Progress(session.progress, "Trying starts", sum(sizes)) as progress:
            try:
                field.extend(self._entrants(source, sample, trial, rng))
                for n, (size, updates) in enumerate(zip(sizes, _ROUNDS)):
                    del field[size:]
                    for place, (origin, climb) in enumerate(field):
                        for step in climb.onward(min(updates, session.max_iter), TOL):
                            field[place] = origin, step
                        progress.show(sum(sizes[:n]) + place + 1, step.statistics.log_likelihood)
                    field = _ranked(field)
            except KeyboardInterrupt as interrupt:
                if field:
                    hand_over(interrupt, _ranked(field)[0][1])
                raise
        origin, best = field[0]
        if sample.share < 1:
            try:
                return Climb(best.model, source, rule)
            except ImpossibleSequenceError:
                pass
        return Climb(origin, source, rule)
