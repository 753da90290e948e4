"""A model from nothing.

Many starts compete on a small sample. The best go on to a larger one, which favours what the
leader explains worst. There the leader's states are rearranged for as long as that helps.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ...checks import Array, count
from ...data.discovery import discover
from ...data.schema import Schema
from ...data.sources import Batch, Source, as_source
from ...data.types import Seed
from ...inference import Model
from ...inference.expectation import expect
from ...storage import PathLike
from ..ascent import Ascent
from ..bounds import lifted
from ..checkpoint import Checkpoint
from ..diagnosis import warn
from ..em import Session
from ..lanes import Ascents
from ..mstep import MStep
from ..progress import Progress
from ..result import Fit
from . import alphabets, split_merge
from .contest import FINALISTS, Contest
from .halving import ROUNDS, Arena
from .ordering import ordered
from .sample import Sampler, surprise, thinned
from .short import ShortSearch
from .specification import BLUR, Specification
from .survey import most_lags, require_enough

RESTARTS = 24

_SMALL, _SMALL_PER_STATE = 16_000, 2000  # steps
_LARGE = 8  # times the small sample; or a quarter of the data, if that is more
_MOST_VALUES = 6_000_000  # which bounds a sample of very wide steps, or for very many states
_LABELLED_CELLS = 100_000
_TRIAL_ROUNDS, _CONFIRMING_ROUNDS = (5, 10, 20), (5, 12, 40)


class Search:
    def __init__(
        self, wanted: Specification, restarts: int, seed: Seed, m_step: MStep, session: Session
    ) -> None:
        self.wanted, self.m_step, self.session = wanted, m_step, session
        self.restarts = count("restarts", restarts, 1)
        self.seed = count("seed", seed) if np.isscalar(seed) else None
        self.rng = np.random.default_rng(seed)
        self.warn: Callable[[str], None] = warn

    def read(self, x: Any, lengths: Any, weights: Any, labels: Any) -> tuple[Source, Schema]:
        wanted = self.wanted
        schema = discover(
            x, lengths, labels, wanted.schema, wanted.symbol_columns, wanted.may_be_scalar
        )
        return as_source(schema, x, lengths, weights, labels), schema

    def short(self, schema: Schema) -> ShortSearch:
        return ShortSearch(self.wanted, schema, self.m_step, self.restarts, self.session.max_iter)

    def find(self, source: Source, schema: Schema) -> Model:
        return lifted(_Finder(self, source, schema).find(), self.m_step)

    def fit(
        self, x: Any, lengths: Any, weights: Any, labels: Any, path: PathLike | None
    ) -> Fit[Any]:
        """`fh.fit`."""
        session, wanted = self.session, self.wanted
        source, schema = self.read(x, lengths, weights, labels)
        checkpoint = ascent = None
        if path is not None:
            settings = wanted.settings() | {"restarts": self.restarts, "seed": self.seed}
            checkpoint = Checkpoint(path, self.m_step, settings)
            ascent = checkpoint.resume(session.begin, source, session.max_iter)
        if ascent is None:
            ascent = session.begin(self.find(source, schema), source, self.m_step)
        is_capped = session.climb(ascent, checkpoint)
        ascent.replace(self.in_order(ascent))  # first, so that warnings name the right states
        return session.conclude(ascent, is_capped)

    def in_order(self, ascent: Ascent) -> Model:
        size = ascent.source.size
        is_fixed = self.wanted.left_right or (size is not None and size.labelled > 0)
        return ascent.point.model if is_fixed else ordered(ascent.point, ascent.source)


class _Finder:
    """One search, over one source."""

    def __init__(self, search: Search, source: Source, schema: Schema) -> None:
        self.search, self.source, self.schema = search, source, schema
        self.wanted, self.rng = search.wanted, search.rng
        whole = bool(self.wanted.left_right or self.wanted.end)
        n_lags = most_lags(self.wanted.family, self.wanted.options)
        self.sampler = Sampler(source, schema, whole, self.rng, n_lags)
        self.progress = Progress(search.session.progress, "Trying starts", None)
        self.leader: Ascent | None = None
        self.in_lanes: Ascents | None = None
        self.n_updates, self.n_outliers = 0, 0

    def find(self) -> Model:
        k, sampler = self.wanted.n_states, self.sampler
        small = self._affordable(max(_SMALL, _SMALL_PER_STATE * k))
        if self.source.is_labelled:  # any start will do
            small = min(small, _LABELLED_CELLS // k)
        sample = sampler.draw(small).batch(self.schema, small)
        if sampler.n_steps <= small:
            require_enough(sampler.n_steps - np.isnan(sample.sequences.values).all(1).sum(), k)
        if k == 1 or self.source.is_labelled:
            self._outliers(sample)
            if sample.size.steps > 2 * small:  # with many states, even the fewest windows are dear
                sample = thinned(sample, max(small // len(sample.sequences), 8), sampler.n_lags)
            states = np.arange(sample.size.steps) % k
            return self.wanted.model(sample, states, self.schema, self.rng)
        try:
            with self.progress:
                if sampler.n_steps <= small and (found := self._find_short(sample)):
                    return found
                if compact := alphabets.compacted(self.wanted, sample):
                    self.wanted, smaller = compact
                    found = self._compete(smaller, small, may_grow=False)
                    return alphabets.expanded(found, smaller, self.search.wanted, sample, self.rng)
                return self._compete(sample, small, may_grow=True)
        except KeyboardInterrupt as interrupt:
            if self.in_lanes and not self.leader:
                self.leader = self.in_lanes.alone(int(self.in_lanes.objectives.argmax()))
            if self.leader:
                self.search.session.hand_over(interrupt, self.leader)
            raise

    def _find_short(self, data: Batch) -> Model | None:
        search, n = self.search, len(data.sequences)
        seed = int(self.rng.integers(2**63)) if search.seed is None else search.seed
        for updater, _, (row,) in search.short(self.schema).find(data, n, seed, self._watch_lanes):
            return updater.stacker.model(row)
        return None

    def _affordable(self, steps: int) -> int:
        k = self.wanted.n_states
        return min(steps, max(_MOST_VALUES // max(self.sampler.width, k), 100 * k))

    def _watch(self, entrant: Ascent) -> None:
        if self.leader is None or (
            entrant.source is self.leader.source
            and entrant.point.objective > self.leader.point.objective
        ):
            self.leader = entrant
        self.progress.show(self.n_updates, self.leader.point.statistics.log_likelihood)
        self.n_updates += 1

    def _watch_lanes(self, ascents: Ascents) -> None:
        self.in_lanes = ascents
        self.progress.show(self.n_updates, ascents.log_likelihoods[ascents.objectives.argmax()])
        self.n_updates += 1

    def _arena(self, sample: Batch) -> Arena:
        m_step = self.search.m_step
        unit = 1.0 if sample.weights is None else np.median(sample.weights)
        if sample.size.steps < self.sampler.n_steps:  # what the sample lacks must stay possible
            m_step = MStep(m_step.pseudocount + 0.01 * unit, m_step.frozen, m_step.smooths_start)
        excused = 1.5 * self.n_outliers * self.sampler.width * unit
        return Arena(sample, m_step, self.search.session.max_iter, excused, self._watch)

    def _outliers(self, sample: Batch) -> Array | None:
        """Which steps have one, if any does."""
        values = sample.sequences.values
        if not (is_far := self.wanted.outliers(values)).any():
            return None
        row, column = np.argwhere(is_far)[0]
        self.search.warn(
            f"x has the outlier {values[row, column]:.6g} in column {column}, which either "
            "takes a state or distorts one. If it is no real value, make it NaN"
        )
        self.n_outliers = int(is_far.any(1).sum())
        return np.asarray(is_far.any(1))

    def _contest(self, sample: Batch) -> Contest:
        return Contest(self._arena(sample), self.wanted, self.schema, self.rng, self._watch_lanes)

    def _require_valid(self, sample: Batch) -> None:
        states = np.arange(sample.size.steps) % self.wanted.n_states
        model = self.wanted.model(sample, states, self.schema, self.rng)
        self.search.m_step.frozen_by_part(model)
        try:
            expect(model, sample)
        except ValueError:
            expect(model, self.source)  # to name the place in the data, not in the sample
            raise

    def _compete(self, sample: Batch, small: int, may_grow: bool) -> Model:
        is_far, views = self._outliers(sample), self.wanted.views(sample.sequences, self.rng)
        self._require_valid(sample)
        trials = self._contest(sample)
        judge = trials.arena
        grows = may_grow and self.sampler.n_steps > small and not self.sampler.whole
        guessed = islice(self.wanted.guesses(sample, views, self.rng, is_far), self.search.restarts)
        rounds, keep = (ROUNDS[:-2], FINALISTS) if grows else (ROUNDS, 1)
        field = trials.best(guessed, BLUR, rounds, keep, may_scout=True)
        if grows:
            large = self._affordable(max(_LARGE * small, self.sampler.n_steps // 4))
            drawn = self.sampler.draw(large, surprise(field[0].point.model, sample))
            judge = self._arena(drawn.batch(self.schema, large))
            if self.sampler.n_steps > large:
                trials = self._contest(drawn.batch(self.schema, small))
                views = self.wanted.views(trials.arena.batch.sequences, self.rng)
            field = judge.halve(self._admitted(field, judge), _CONFIRMING_ROUNDS)
        self.leader = field[0]
        is_free = not self.wanted.left_right and sample.labels is None
        if is_free and self.search.restarts >= 3 and not trials.is_settled:
            self._rearrange(trials, judge, views)
        return self.search.in_order(self.leader)

    @staticmethod
    def _admitted(field: list[Ascent], arena: Arena) -> list[Model]:
        """Their models, with room for what only this arena's data has."""
        return [lifted(entrant.point.model, arena.m_step) for entrant in field]

    def _rearrange(self, trials: Contest, judge: Arena, views: Iterator[Array]) -> None:
        """Try split-merge moves among the `trials`. A rival must then win before the `judge`."""
        k, sample, best = self.wanted.n_states, trials.arena.batch, self.leader
        assert best is not None
        size, patience = split_merge.n_moves(k, self.search.restarts), split_merge.patience(k)
        for _ in range(split_merge.MOST_TURNS):
            model = lifted(best.point.model, trials.arena.m_step)
            moves = split_merge.rearranged(model, sample.sequences, views, self.rng)
            contest = partial(trials.best, islice(moves, size), split_merge.BLUR)
            if trials.arena is judge:
                (rival,) = contest(ROUNDS)
            else:
                rivals = contest(_TRIAL_ROUNDS, keep=1 + (k > 4))
                (rival,) = judge.halve(self._admitted(rivals, judge), _CONFIRMING_ROUNDS)
            is_worth_it = judge.is_better(rival, best, split_merge.WORTH_IT)
            self.leader = best = rival if judge.is_better(rival, best) else best
            patience -= not is_worth_it
            if not patience:
                return
