"""The search on one series, and the choice of the samples on which its attempts run.

Small data is searched as a whole. On large data, the starts are compared on a small sample of short
windows, and the best ones are then compared on a larger sample that favours unusual windows. Short
windows cannot reveal a weak regime that lasts thousands of steps. If the data is correlated over
such long times, a second search therefore runs on long windows, and the two results are compared on
all the data.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ...data.checks import Array
from ...data.schema import Schema
from ...data.sources import Batch
from ...inference import Model
from ...inference.expectation import e_step
from ..mstep import MStep
from ..optimiser import Optimiser
from ..outcome import Starts
from ..series import Series
from . import alphabets
from .attempts import FEWEST_TO_IMPROVE, Attempts, LargeSample, Screening, SearchResult
from .design import Design
from .halving import ROUNDS, Candidate, HalvingResult, Watch, halve, settings_for
from .outliers import Outliers
from .problem import Problem
from .rare_states import Importance
from .sample import Sampler, as_own_sample, most_unusual, thinned
from .scheduler import Round
from .specification import Specification
from .views import BlockViews, SymbolViews, Views
from .windows import require_enough, window_length

STARTS = 24
"""The number of starts in one attempt."""
_MOST_ATTEMPTS, _MOST_CELLS = 12, 3000
"""A search may make `_MOST_ATTEMPTS` attempts if steps * states * sqrt(columns) is at most
`_MOST_CELLS`. Above that size, the limit decreases with the fourth root of the size."""

# The small sample has _SMALL steps, or _SMALL_PER_STATE for each state if that is more.
_SMALL, _SMALL_PER_STATE = 16_000, 2000
# The small sample is this many times smaller for a user-defined family, whose iterations take much
# longer.
_USER_FAMILY_FACTOR = 4
# The large sample is this many times the small one, or a quarter of the data if that is more.
_LARGE = 8
_ROUNDS_ON_A_SAMPLE = ROUNDS[:-2]  # The later rounds run on the large sample.
_MOST_VALUES = 6_000_000  # the limit on a sample's steps * max(columns, states)
_LABELLED_CELLS = 100_000  # the limit on a sample's steps * states, if all steps have labels

# The search for long regimes has this many steps * states, in this many windows.
_LONG_SAMPLE, _LONG_WINDOWS = 1 << 20, 32
_LONG_STARTS, _LONG_SPLITS, _LONG_ROUNDS = 6, 4, (2, 4, 8, 30)

_ONE_START = Starts(np.zeros(1), 0.0)


@dataclass
class SeriesSearch:
    """The search on the series `number` of the data."""

    design: Design
    m_step: MStep
    restarts: int | None
    max_iter: int
    data: Series
    number: int
    schema: Schema
    rng: np.random.Generator
    warn: Callable[[str], None]
    watch: Watch

    def __post_init__(self) -> None:
        self.source = self.data[self.number]
        self._offset = self.rng.random()
        """The random offset of the samples. It is drawn even if no sample is needed, so that later
        draws do not depend on how the data is batched."""
        self.leader: Candidate | None = None
        self._whole: Batch | None = None
        """All the data, if it is small enough to serve as the sample."""
        self._n_steps = self._width = 0
        self._outlier_summary = Outliers()

    def steps(self) -> Generator[Round, HalvingResult, SearchResult]:
        """Run the search as a generator, which `scheduler.run_together` drives."""
        design, k, (sample, small) = self.design, self.design.n_states, self._first_sample()
        if self._n_steps <= small:
            require_enough(self._n_steps - np.isnan(sample.sequences.values).all(1).sum(), k)
        if k == 1 or self.source.is_labelled:
            self._outliers(sample)
            # With many states, even the smallest number of windows is expensive.
            if sample.size.steps > 2 * small:
                sample = thinned(sample, max(small // len(sample.sequences), 8), design.n_lags)
            return SearchResult(design.given or self._any_model(sample), _ONE_START)
        # Options for single entries have arrays for the whole alphabet.
        may_compact = not self.m_step.entries
        if (
            may_compact
            and isinstance(design, Specification)
            and (compact := alphabets.compacted(design, sample))
        ):
            self.design, smaller = compact
            attempts, sizes = self._on_short_windows(smaller, small, may_grow=False)
            found = yield from attempts.run(sizes, self.restarts is None)
            model = alphabets.expanded(found.model, smaller, design, sample, self.rng)
            return found._replace(model=model)
        attempts, sizes = self._on_short_windows(sample, small, may_grow=True)
        may_stop = self.restarts is None
        if self._n_steps <= small:
            return (yield from attempts.run(sizes, may_stop, design.given))
        # More attempts on short windows are useless if only long windows reveal the maximum.
        n_first = 1 if may_stop else len(sizes)
        found = yield from attempts.run(sizes[:n_first], may_stop, design.given)
        better = yield from self._on_long_windows(found)
        found = better or (yield from attempts.run(sizes[n_first:], may_stop))
        return self._or_given(found, design.given) if design.given else found

    # Samples

    def _sampler_of(self, window: int) -> Sampler:
        own = None if self.design.needs_whole_sequences else window
        return Sampler(self.source, self.schema, own, self.design)

    @cached_property
    def _sampler(self) -> Sampler:
        return self._sampler_of(window_length(self.design.n_lags))

    def _first_sample(self) -> tuple[Batch, int]:
        """The sample on which the starts are compared, and its budget of steps."""
        k, whole = self.design.n_states, as_own_sample(self.source, self.schema, 2 * _SMALL)
        sizes = (
            whole.sequences.values.shape if whole else (self._sampler.n_steps, self._sampler.width)
        )
        self._n_steps, self._width = sizes
        small = max(_SMALL, _SMALL_PER_STATE * k) // (
            1 if self.design.is_built_in else _USER_FAMILY_FACTOR
        )
        small = self._affordable(2 * small if self._n_steps <= 2 * small else small)
        # With every state labelled, the result does not depend on the start.
        if self.source.is_labelled:
            small = min(small, _LABELLED_CELLS // k)
        if whole and self._n_steps <= small:
            self._whole = whole
            return whole, small
        return self._sampler.draw(small, self._offset), small

    def _affordable(self, steps: int) -> int:
        """`steps`, reduced if a sample of that size would hold too many values."""
        k = self.design.n_states
        return min(steps, max(_MOST_VALUES // max(self._width, k), 100 * k))

    def _problem(self, sample: Batch) -> Problem:
        m_step, unit = self.m_step, 1.0 if sample.weights is None else np.median(sample.weights)
        # A pseudocount keeps symbols and transitions that the sample lacks from becoming
        # impossible.
        if sample.size.steps < self._n_steps:
            m_step = m_step.changed(pseudocount=m_step.pseudocount + 0.01 * unit)
        data, number = (self.data, self.number) if sample is self._whole else (Series(sample), 0)
        rest = self.design, self.schema, m_step, self._outlier_summary, self.rng, self.watch
        return Problem(data, number, sample, *rest)

    def _views(self, sample: Batch) -> Views:
        kind = SymbolViews if self.design.takes_symbols else Views
        return kind(self.design.features(sample.sequences), self.design.n_states)

    def _outliers(self, sample: Batch) -> Array | None:
        """Warn of outliers and record them. Returns a mask of their steps, or None if none."""
        values = sample.sequences.values
        if not (is_outlier := self.design.outliers(values)).any():
            return None
        row, column = np.argwhere(is_outlier)[0]
        self.warn(
            f"x has the outlier {values[row, column]:.6g} in column {column}. The fit will either "
            "devote a state to it or distort the estimates of a state. If it is not a real "
            "observation, replace it with NaN"
        )
        is_outlier, lengths = np.asarray(is_outlier.any(1)), sample.sequences.lengths
        weights = np.ones(len(lengths)) if sample.weights is None else sample.weights
        inputs = self._any_model(sample).emission._inputs(sample.sequences)
        self._outlier_summary = Outliers.of(values, inputs, is_outlier, weights.repeat(lengths))
        return is_outlier

    def _any_model(self, sample: Batch) -> Model:
        """A model under which the sample has a positive likelihood."""
        states, labels = np.arange(sample.size.steps) % self.design.n_states, sample.labels
        states = states if labels is None else np.where(labels >= 0, labels, states)
        return self.design.model(sample, states, self.schema, self.rng)

    def _require_valid(self, sample: Batch) -> None:
        """Raise if the sample has invalid values, naming their place in the full data."""
        model = self.design.given or self._any_model(sample)
        try:
            e_step(model, sample)
        except ValueError:
            e_step(model, self.source)
            raise

    # The two searches

    def _sizes(self, problem: Problem) -> list[int]:
        """The number of starts in each attempt that may be made."""
        if self.restarts is None:
            size = self._n_steps * self.design.n_states * self._width**0.5
            n_attempts = round(_MOST_ATTEMPTS * min(_MOST_CELLS / size, 1) ** (1 / 4))
            # Starts that the kernels cannot fit together take many times as long.
            is_quick = problem.form or problem.with_a_matrix
            n_attempts = max(n_attempts if is_quick else n_attempts // 4, 1)
            return (
                [STARTS] * n_attempts if self.design.is_built_in else [STARTS // 2] * 2 * n_attempts
            )
        n_whole, rest = divmod(self.restarts - (self.design.given is not None), STARTS)
        return [STARTS] * n_whole + [rest] * (rest > 0)

    def _note_leader(self, leader: Candidate) -> None:
        self.leader = leader

    def _on_short_windows(
        self, sample: Batch, small: int, may_grow: bool
    ) -> tuple[Attempts, list[int]]:
        """The attempts on this sample, and their sizes.

        `small` is the sample's budget of steps. With `may_grow`, a larger sample follows.
        """
        if sample is not self._whole:
            self._require_valid(sample)
        is_outlier = self._outliers(sample)
        problem = self._problem(sample)
        screening, grow = Screening(problem, self._views(sample)), None
        if may_grow and self._n_steps > max(small, sample.size.steps):
            screening = screening._replace(rounds=_ROUNDS_ON_A_SAMPLE)
            grow = partial(self._large_sample, problem, small)
        return Attempts(screening, self.max_iter, self._note_leader, is_outlier, grow), self._sizes(
            problem
        )

    def _large_sample(self, first: Problem, small: int, leader: Model) -> LargeSample:
        """The large sample, which favours the windows that are unusual under the leader."""
        large, window = (
            self._affordable(max(_LARGE * small, self._n_steps // 4)),
            self._sampler.window,
        )
        importance = Importance(first.batch, leader, first.gains)
        sample = self._sampler.draw(large, self._offset, importance)
        unusual = most_unusual(sample, window, importance.gains_of, small)
        sampler = Sampler(sample, self.schema, window, self.design)

        def resample() -> Screening:
            batch = sampler.draw(small, self.rng.random())
            return Screening(self._problem(batch), self._views(batch), _ROUNDS_ON_A_SAMPLE)

        return LargeSample(self._problem(sample), self._problem(unusual), resample)

    def _on_long_windows(
        self, found: SearchResult
    ) -> Generator[Round, HalvingResult, SearchResult | None]:
        """The best model if long windows give a better one than `found`, and otherwise None."""
        window, has_few_starts = self._sampler.window, (self.restarts or STARTS) < FEWEST_TO_IMPROVE
        if has_few_starts or not window or self._sampler.longest < 4 * window:
            return None
        size = self._affordable(max(_LONG_SAMPLE // self.design.n_states, _LARGE * _SMALL))
        sampler = self._sampler_of(max(size // _LONG_WINDOWS, window))
        sample, design = sampler.draw(size, self._offset), self.design
        features = design.features(sample.sequences)
        views = BlockViews(features, design.n_states, design.takes_symbols)
        if not views.have_memory():
            return None
        problem = self._problem(sample)
        screening = Screening(problem, views, _LONG_ROUNDS, _LONG_SPLITS)
        attempts = Attempts(screening, self.max_iter, self._note_leader)
        other = yield from attempts.run([_LONG_STARTS], True, found.model)
        if not attempts.has_beaten_given:
            return None
        # The best start of `found` continued as a start of `other`, so only `other` counts it.
        earlier = found.starts._replace(shortfalls=found.starts.shortfalls[1:])
        return self._best([SearchResult(found.model, earlier), other], _LONG_ROUNDS[0])

    def _or_given(self, found: SearchResult, given: Model) -> SearchResult:
        """The better of `found` and the user's model, compared on all the data.

        A sample may lack the observations that only the user's model explains.
        """
        others = found.starts._replace(shortfalls=found.starts.shortfalls[:-1])
        return self._best(
            [SearchResult(found.model, others), SearchResult(given, _ONE_START)], ROUNDS[-1]
        )

    def _best(self, each: list[SearchResult], n_iterations: int) -> SearchResult:
        """The best result after `n_iterations` on all the data, with the starts of all results."""
        models, series = [found.model for found in each], np.full(len(each), self.number)
        optimiser = Optimiser(models, self.data, self.m_step, settings_for(len(each)), series)
        rounds = [min(n_iterations, self.max_iter)]
        (((best,), scores),) = halve(
            optimiser, [-np.inf], rounds, 1, self._outlier_summary, self.watch
        )
        gaps = np.where(np.arange(len(each)) == best.n, 0, (best.score - scores).clip(0))
        shortfalls = np.sort(np.concatenate([f.starts.shortfalls + g for f, g in zip(each, gaps)]))
        shortfalls[0] = 0
        return SearchResult(best.outcome.model, Starts(shortfalls, best.resolution))
