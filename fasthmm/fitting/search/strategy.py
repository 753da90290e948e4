"""The search for a starting model, given only the data.

Many starts are compared on a small sample, by successive halving. The best go on to a larger
sample, which favours the windows that the leading candidate explains worst. Split-merge guesses
then rearrange the leader's states for as long as that improves it.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from ...data.checks import Array, count
from ...data.discovery import discover
from ...data.schema import Schema
from ...data.sources import Batch, Source, as_source
from ...data.types import Seed
from ...inference import Model
from ...inference.expectation import e_step
from ...storage import PathLike
from ..checkpoint import Checkpoint
from ..diagnosis import warn
from ..mstep import MStep
from ..optimiser import Optimiser
from ..outcome import Outcome
from ..progress import Progress
from ..result import Fit
from ..rows import lifted
from ..series import Series
from ..session import Session
from . import alphabets, split_merge
from .halving import ROUNDS, Candidate, Standing, Watch
from .ordering import ordered
from .rounds import Round, Steps, run_together
from .sample import Sampler, as_own_sample, surprise, thinned
from .specification import BLUR, Specification
from .survey import require_enough
from .trials import Trials

RESTARTS = 24

# The small sample has _SMALL steps, or _SMALL_PER_STATE for each state if that is more.
_SMALL, _SMALL_PER_STATE = 16_000, 2000
# The large sample is this many times the small one, or a quarter of the data if that is more.
_LARGE = 8
_MOST_VALUES = 6_000_000  # the limit on a sample's steps * max(columns, states)
_LABELLED_CELLS = 100_000  # the limit on a sample's steps * states, if all steps have labels
_TRIAL_ROUNDS, _CONFIRMING_ROUNDS = (5, 10, 20), (5, 12, 40)
_FINALISTS = 3
_SHORT = 2500  # With at most this many steps, split-merge is skipped if the starts agree.
# The starts agree if a share _AGREEING of them ends within _NEAR nats of the best.
_AGREEING, _NEAR = 0.4, 0.5

_Best = Generator[Round, Standing, list[Candidate]]


class Search:
    """The settings of one call of `fh.fit` or `fh.fit_each`, and the entry to its searches."""

    def __init__(
        self, wanted: Specification, restarts: int, seed: Seed, m_step: MStep, session: Session
    ) -> None:
        self.wanted, self.m_step, self.session = wanted, m_step, session
        self.restarts = count("restarts", restarts, 1)
        self.seed = count("seed", seed) if np.isscalar(seed) else None
        self.rng = np.random.default_rng(seed)

    def read(self, x: Any, lengths: Any, weights: Any, labels: Any) -> tuple[Source, Schema]:
        wanted = self.wanted
        schema = discover(
            x, lengths, labels, wanted.schema, wanted.symbol_columns, wanted.may_be_scalar
        )
        return as_source(schema, x, lengths, weights, labels), schema

    def fit(
        self, x: Any, lengths: Any, weights: Any, labels: Any, path: PathLike | None
    ) -> Fit[Any]:
        """Find starting values and fit from them, for `fh.fit`. `path` is the checkpoint."""
        source, schema = self.read(x, lengths, weights, labels)
        checkpoint = None
        if path is not None:
            settings = self.wanted.settings() | {"restarts": self.restarts, "seed": self.seed}
            checkpoint = Checkpoint(path, self.m_step, settings)

        def find_start() -> Model:
            return self._find(Series(source), schema)

        return self.session.fit(find_start, source, self.m_step, checkpoint, self.in_order)

    def _find(self, data: Series, schema: Schema) -> Model:
        with _Watcher(self.session.progress, "Trying starts", None) as watcher:
            finder = _Finder(self, data, 0, schema, self.rng, warn, watcher.watch)
            try:
                (found,) = run_together([finder.steps()])
            except KeyboardInterrupt as interrupt:
                if best := finder.leader.outcome if finder.leader else watcher.best():
                    self.session.hand_over(interrupt, best)
                raise
        if isinstance(found, Exception):
            raise found
        return found

    def steps(
        self,
        data: Series,
        number: int,
        schema: Schema,
        rng: np.random.Generator,
        warn: Callable[[str], None],
    ) -> Steps:
        """The search on one of many series."""
        return _Finder(self, data, number, schema, rng, warn, lambda optimiser: None).steps()

    def in_order(self, outcome: Outcome) -> Outcome:
        """The outcome with its states sorted, unless labels or `left_right` fix their order."""
        size = outcome.source.size
        is_fixed = self.wanted.left_right or (size is not None and size.labelled > 0)
        return outcome if is_fixed else ordered(outcome)


class _Watcher(Progress):
    """A progress bar for the best candidate of the latest round, which Ctrl-C can recover."""

    _latest: Optimiser | None = None
    _n_seen = 0

    def watch(self, optimiser: Optimiser) -> None:
        self._latest, self._n_seen = optimiser, self._n_seen + 1
        states = optimiser.states
        self.show(self._n_seen, states[states["objective"].argmax()]["log_likelihood"])

    def best(self) -> Outcome | None:
        if self._latest is None or self._latest.states["n_iterations"].max() < 0:
            return None
        return self._latest.outcome(int(self._latest.states["objective"].argmax()))


class _Finder:
    """One search, on the series `number` of the data."""

    def __init__(
        self,
        search: Search,
        data: Series,
        number: int,
        schema: Schema,
        rng: np.random.Generator,
        warn: Callable[[str], None],
        watch: Watch,
    ) -> None:
        self.search, self.data, self.number, self.schema = search, data, number, schema
        self.wanted, self.rng, self.warn, self.watch = search.wanted, rng, warn, watch
        self.source, self.n_lags = data[number], self.wanted.requested().most_lags()
        self.whole: Batch | None = None
        """All the data, if it is small enough to serve as the sample."""
        self.n_steps = self.width = self.n_outliers = 0
        self.leader: Candidate | None = None
        self.do_starts_agree = False

    @cached_property
    def sampler(self) -> Sampler:
        keeps_sequences_whole = bool(self.wanted.left_right or self.wanted.end)
        return Sampler(self.source, self.schema, keeps_sequences_whole, self.rng, self.n_lags)

    def steps(self) -> Steps:
        k, (sample, small) = self.wanted.n_states, self._first_sample()
        if self.n_steps <= small:
            require_enough(self.n_steps - np.isnan(sample.sequences.values).all(1).sum(), k)
        if k == 1 or self.source.is_labelled:
            self._outliers(sample)
            # With many states, even the smallest number of windows is expensive.
            if sample.size.steps > 2 * small:
                sample = thinned(sample, max(small // len(sample.sequences), 8), self.n_lags)
            states = np.arange(sample.size.steps) % k
            return self.wanted.model(sample, states, self.schema, self.rng)
        if compact := alphabets.compacted(self.wanted, sample):
            self.wanted, smaller = compact
            found = yield from self._compete(smaller, small, may_grow=False)
            return alphabets.expanded(found, smaller, self.search.wanted, sample, self.rng)
        return (yield from self._compete(sample, small, may_grow=True))

    # Samples

    def _first_sample(self) -> tuple[Batch, int]:
        """The sample on which the starts compete, and its budget of steps."""
        k, whole = self.wanted.n_states, as_own_sample(self.source, self.schema, _SMALL)
        sizes = (
            whole.sequences.values.shape if whole else (self.sampler.n_steps, self.sampler.width)
        )
        self.n_steps, self.width = sizes
        small = self._affordable(max(_SMALL, _SMALL_PER_STATE * k))
        if self.source.is_labelled:  # Any start will do.
            small = min(small, _LABELLED_CELLS // k)
        if whole and self.n_steps <= small:
            self.whole = whole
            return whole, small
        return self.sampler.draw(small).batch(self.schema, small), small

    def _affordable(self, steps: int) -> int:
        """`steps`, reduced if a sample of that size would hold too many values."""
        k = self.wanted.n_states
        return min(steps, max(_MOST_VALUES // max(self.width, k), 100 * k))

    def _trials(self, sample: Batch) -> Trials:
        m_step = self.search.m_step
        unit = 1.0 if sample.weights is None else np.median(sample.weights)
        # A pseudocount keeps symbols and transitions that the sample lacks from becoming
        # impossible.
        if sample.size.steps < self.n_steps:
            m_step = MStep(m_step.pseudocount + 0.01 * unit, m_step.frozen, m_step.smooths_start)
        data, number = (self.data, self.number) if sample is self.whole else (Series(sample), 0)
        allowance = 1.5 * self.n_outliers * self.width * unit
        rest = self.wanted, self.schema, m_step, allowance, self.rng, self.watch
        return Trials(data, number, sample, *rest)

    def _outliers(self, sample: Batch) -> Array | None:
        """Warn of outliers and count them. Returns a mask of their steps, or None if none."""
        values = sample.sequences.values
        if not (is_far := self.wanted.outliers(values)).any():
            return None
        row, column = np.argwhere(is_far)[0]
        self.warn(
            f"x has the outlier {values[row, column]:.6g} in column {column}, which either "
            "takes a state or distorts one. If it is no real value, make it NaN"
        )
        self.n_outliers = int(is_far.any(1).sum())
        return np.asarray(is_far.any(1))

    def _require_valid(self, sample: Batch) -> None:
        """Raise if the sample has invalid values, naming their place in the full data."""
        states = np.arange(sample.size.steps) % self.wanted.n_states
        model = self.wanted.model(sample, states, self.schema, self.rng)
        try:
            e_step(model, sample)
        except ValueError:
            e_step(model, self.source)
            raise

    # Competition

    def _limits(self, rounds: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([min(limit, self.search.session.max_iter) for limit in rounds])

    def _best(
        self,
        trials: Trials,
        guesses: Iterable[Array],
        blur: float,
        rounds: tuple[int, ...],
        keep: int = 1,
        may_simplify: bool = False,
    ) -> _Best:
        """The best candidates from these guesses of the states.

        With `may_simplify`, other kinds of transitions are first fitted as a dense matrix, which
        is quicker, and only the finalists are converted.
        """
        limits, first = self._limits(rounds), trials
        if may_simplify and not trials.m_step.frozen and trials.with_a_matrix.form:
            first = trials.with_a_matrix
        listed = [states.astype(np.int16) for states in guesses]
        best, scores = yield Round(
            first, listed, blur, limits, keep if first is trials else _FINALISTS
        )

        n_steps, weight = (
            trials.batch.size.steps,
            best[0].optimiser.states[best[0].n]["n_observations"],
        )
        n_near = int(np.count_nonzero(scores >= best[0].score - _NEAR * weight / n_steps))
        self.do_starts_agree = n_steps <= _SHORT and n_near >= _AGREEING * len(scores)
        if first is trials:
            return best
        dense = [each.outcome.model for each in best]
        models = [
            self.wanted.converted(trials.batch, each, self.schema, self.rng) for each in dense
        ]
        return trials.best(models, limits, keep)

    def _compete(self, sample: Batch, small: int, may_grow: bool) -> Steps:
        """Compare the starts on `sample`, and improve the best by split-merge.

        `small` is the sample's budget of steps. With `may_grow`, the finalists are compared on a
        larger sample if there is more data.
        """
        is_far, views = self._outliers(sample), self.wanted.views(sample.sequences, self.rng)
        if sample is not self.whole:
            self._require_valid(sample)
        deciding = trials = self._trials(sample)
        grows = may_grow and self.n_steps > small and not self.sampler.whole
        guesses = islice(self.wanted.guesses(sample, views, self.rng, is_far), self.search.restarts)
        rounds, keep = (ROUNDS[:-2], _FINALISTS) if grows else (ROUNDS, 1)
        # States with similar emissions may differ only in their response to covariates, which a
        # matrix cannot show.
        may_simplify = self.wanted.n_states <= 2 or sample.sequences.covariates is None
        best = yield from self._best(trials, guesses, BLUR, rounds, keep, may_simplify)
        if grows:
            large = self._affordable(max(_LARGE * small, self.n_steps // 4))
            drawn = self.sampler.draw(large, surprise(best[0].outcome.model, sample))
            deciding = self._trials(drawn.batch(self.schema, large))
            if self.n_steps > large:
                trials = self._trials(drawn.batch(self.schema, small))
                views = self.wanted.views(trials.batch.sequences, self.rng)
            best = self._confirmed(best, deciding)
        self.leader = best[0]
        is_free = not self.wanted.left_right and sample.labels is None
        if is_free and self.search.restarts >= 3 and not self.do_starts_agree:
            yield from self._rearrange(trials, deciding, views)
        return self.search.in_order(self.leader.outcome).model

    def _confirmed(self, candidates: list[Candidate], deciding: Trials) -> list[Candidate]:
        """The best of the candidates after they are refitted on `deciding`, as a list of one."""
        models = [candidate.outcome.model for candidate in candidates]
        return deciding.best(models, self._limits(_CONFIRMING_ROUNDS))

    def _rearrange(
        self, trials: Trials, deciding: Trials, views: Iterator[Array]
    ) -> Generator[Round, Standing, None]:
        """Try split-merge guesses on `trials`. The best must beat the leader on `deciding`."""
        k, sample, leader = self.wanted.n_states, trials.batch, self.leader
        assert leader is not None
        size, patience = split_merge.n_guesses(k, self.search.restarts), split_merge.patience(k)
        for _ in range(split_merge.MOST_TURNS):
            model = lifted(leader.outcome.model, trials.m_step)
            guesses = islice(split_merge.rearranged(model, sample.sequences, views, self.rng), size)
            rounds, keep = (ROUNDS, 1) if trials is deciding else (_TRIAL_ROUNDS, 1 + (k > 4))
            best = yield from self._best(trials, guesses, split_merge.BLUR, rounds, keep)
            (candidate,) = best if trials is deciding else self._confirmed(best, deciding)
            patience -= not candidate.is_better(leader, split_merge.WORTH_IT)
            self.leader = leader = candidate if candidate.is_better(leader) else leader
            if not patience:
                return
