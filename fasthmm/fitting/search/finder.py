"""One search on one series. It chooses the samples of the data on which the attempts run.

Small data is searched whole. On large data, the starts compete on a small sample of short windows,
and the best go on to a larger one that favours unusual windows. Short windows cannot show a weak
regime that lasts thousands of steps. So if the data has such a long memory, a second search runs on
long windows, and all the data decides between the two results.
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
from .attempts import FEWEST_TO_IMPROVE, Attempts, Found, Large, Stage
from .design import Design
from .halving import ROUNDS, Candidate, Standing, Watch, halve, settings_for
from .outliers import Outliers
from .rounds import Round
from .sample import Sampler, as_own_sample, most_unusual, thinned
from .specification import Specification
from .survey import require_enough, window_length
from .trials import Trials
from .unusual import Importance
from .views import BlockViews, SymbolViews, Views

STARTS = 24
"""The number of starts in one attempt."""
_MOST_ATTEMPTS, _MOST_CELLS = 12, 3000
"""A search may make the most attempts on up to so many steps * states * sqrt(columns). Above that,
their number falls with the fourth root of the size."""

# The small sample has _SMALL steps, or _SMALL_PER_STATE for each state if that is more.
_SMALL, _SMALL_PER_STATE = 16_000, 2000
_SLOWER = 4  # It is so many times smaller for a user's family, whose iterations take far longer.
# The large sample is this many times the small one, or a quarter of the data if that is more.
_LARGE = 8
_ROUNDS_ON_A_SAMPLE = ROUNDS[:-2]  # The large sample takes over from there.
_MOST_VALUES = 6_000_000  # the limit on a sample's steps * max(columns, states)
_LABELLED_CELLS = 100_000  # the limit on a sample's steps * states, if all steps have labels

# The search for long regimes has this many steps * states, in this many windows.
_LONG_SAMPLE, _LONG_WINDOWS = 1 << 20, 32
_LONG_STARTS, _LONG_SPLITS, _LONG_ROUNDS = 6, 4, (2, 4, 8, 30)

_ONE_START = Starts(np.zeros(1), 0.0)


@dataclass
class Finder:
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
        """It places the samples. It is drawn even if none is needed, so that later draws do not
        depend on how the data is batched."""
        self.leader: Candidate | None = None
        self._whole: Batch | None = None
        """All the data, if it is small enough to serve as the sample."""
        self._n_steps = self._width = 0
        self._far = Outliers()

    def steps(self) -> Generator[Round, Standing, Found]:
        design, k, (sample, small) = self.design, self.design.n_states, self._first_sample()
        if self._n_steps <= small:
            require_enough(self._n_steps - np.isnan(sample.sequences.values).all(1).sum(), k)
        if k == 1 or self.source.is_labelled:
            self._outliers(sample)
            # With many states, even the smallest number of windows is expensive.
            if sample.size.steps > 2 * small:
                sample = thinned(sample, max(small // len(sample.sequences), 8), design.n_lags)
            return Found(design.given or self._any_model(sample), _ONE_START)
        may_compact = not self.m_step.entries  # Their arrays are for the whole alphabet.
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
        # More attempts on short windows are useless if the optimum shows only on long ones.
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
        """The sample on which the starts compete, and its budget of steps."""
        k, whole = self.design.n_states, as_own_sample(self.source, self.schema, 2 * _SMALL)
        sizes = (
            whole.sequences.values.shape if whole else (self._sampler.n_steps, self._sampler.width)
        )
        self._n_steps, self._width = sizes
        small = max(_SMALL, _SMALL_PER_STATE * k) // (1 if self.design.is_built_in else _SLOWER)
        small = self._affordable(2 * small if self._n_steps <= 2 * small else small)
        if self.source.is_labelled:  # Any start will do.
            small = min(small, _LABELLED_CELLS // k)
        if whole and self._n_steps <= small:
            self._whole = whole
            return whole, small
        return self._sampler.draw(small, self._offset), small

    def _affordable(self, steps: int) -> int:
        """`steps`, reduced if a sample of that size would hold too many values."""
        k = self.design.n_states
        return min(steps, max(_MOST_VALUES // max(self._width, k), 100 * k))

    def _trials(self, sample: Batch) -> Trials:
        m_step, unit = self.m_step, 1.0 if sample.weights is None else np.median(sample.weights)
        # A pseudocount keeps symbols and transitions that the sample lacks from becoming
        # impossible.
        if sample.size.steps < self._n_steps:
            m_step = m_step.changed(pseudocount=m_step.pseudocount + 0.01 * unit)
        data, number = (self.data, self.number) if sample is self._whole else (Series(sample), 0)
        rest = self.design, self.schema, m_step, self._far, self.rng, self.watch
        return Trials(data, number, sample, *rest)

    def _views(self, sample: Batch) -> Views:
        kind = SymbolViews if self.design.takes_symbols else Views
        return kind(self.design.features(sample.sequences), self.design.n_states)

    def _outliers(self, sample: Batch) -> Array | None:
        """Warn of outliers and record them. Returns a mask of their steps, or None if none."""
        values = sample.sequences.values
        if not (is_far := self.design.outliers(values)).any():
            return None
        row, column = np.argwhere(is_far)[0]
        self.warn(
            f"x has the outlier {values[row, column]:.6g} in column {column}, which either "
            "takes a state or distorts one. If it is no real value, make it NaN"
        )
        is_far, lengths = np.asarray(is_far.any(1)), sample.sequences.lengths
        weights = np.ones(len(lengths)) if sample.weights is None else sample.weights
        inputs = self._any_model(sample).emission._inputs(sample.sequences)
        self._far = Outliers.of(values, inputs, is_far, weights.repeat(lengths))
        return is_far

    def _any_model(self, sample: Batch) -> Model:
        """A model under which the sample is possible."""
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

    def _sizes(self, trials: Trials) -> list[int]:
        """The number of starts in each attempt that may be made."""
        if self.restarts is None:
            size = self._n_steps * self.design.n_states * self._width**0.5
            n_attempts = round(_MOST_ATTEMPTS * min(_MOST_CELLS / size, 1) ** (1 / 4))
            # Starts that the kernels cannot fit together take many times as long.
            is_quick = trials.form or trials.with_a_matrix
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
        is_far = self._outliers(sample)
        trials = self._trials(sample)
        stage, grow = Stage(trials, self._views(sample)), None
        if may_grow and self._n_steps > max(small, sample.size.steps):
            stage = stage._replace(rounds=_ROUNDS_ON_A_SAMPLE)
            grow = partial(self._grown, trials, small)
        return Attempts(stage, self.max_iter, self._note_leader, is_far, grow), self._sizes(trials)

    def _grown(self, first: Trials, small: int, leader: Model) -> Large:
        """The large sample, which favours the windows that are unusual under the leader."""
        large, window = (
            self._affordable(max(_LARGE * small, self._n_steps // 4)),
            self._sampler.window,
        )
        importance = Importance(first.batch, leader, first.gains)
        sample = self._sampler.draw(large, self._offset, importance)
        unusual = most_unusual(sample, window, importance.gains_of, small)
        sampler = Sampler(sample, self.schema, window, self.design)

        def resample() -> Stage:
            batch = sampler.draw(small, self.rng.random())
            return Stage(self._trials(batch), self._views(batch), _ROUNDS_ON_A_SAMPLE)

        return Large(self._trials(sample), self._trials(unusual), resample)

    def _on_long_windows(self, found: Found) -> Generator[Round, Standing, Found | None]:
        """The best model, if long windows show a better one than was `found` on short windows."""
        window, is_hurried = self._sampler.window, (self.restarts or STARTS) < FEWEST_TO_IMPROVE
        if is_hurried or not window or self._sampler.longest < 4 * window:
            return None
        size = self._affordable(max(_LONG_SAMPLE // self.design.n_states, _LARGE * _SMALL))
        sampler = self._sampler_of(max(size // _LONG_WINDOWS, window))
        sample, design = sampler.draw(size, self._offset), self.design
        features = design.features(sample.sequences)
        views = BlockViews(features, design.n_states, design.takes_symbols)
        if not views.have_memory():
            return None
        trials = self._trials(sample)
        stage = Stage(trials, views, _LONG_ROUNDS, _LONG_SPLITS)
        attempts = Attempts(stage, self.max_iter, self._note_leader)
        other = yield from attempts.run([_LONG_STARTS], True, found.model)
        if not attempts.has_beaten_given:
            return None
        # The best start of `found` went on as a start of `other`, so it is counted only there.
        earlier = found.starts._replace(shortfalls=found.starts.shortfalls[1:])
        return self._best([Found(found.model, earlier), other], _LONG_ROUNDS[0])

    def _or_given(self, found: Found, given: Model) -> Found:
        """A sample may lack what only the given model explains, so all the data must judge that."""
        others = found.starts._replace(shortfalls=found.starts.shortfalls[:-1])
        return self._best([Found(found.model, others), Found(given, _ONE_START)], ROUNDS[-1])

    def _best(self, each: list[Found], n_iterations: int) -> Found:
        """The best after so many iterations on all the data, with the starts of all."""
        models, series = [found.model for found in each], np.full(len(each), self.number)
        optimiser = Optimiser(models, self.data, self.m_step, settings_for(len(each)), series)
        rounds = [min(n_iterations, self.max_iter)]
        (((best,), scores),) = halve(optimiser, [-np.inf], rounds, 1, self._far, self.watch)
        gaps = np.where(np.arange(len(each)) == best.n, 0, (best.score - scores).clip(0))
        shortfalls = np.sort(np.concatenate([f.starts.shortfalls + g for f, g in zip(each, gaps)]))
        shortfalls[0] = 0
        return Found(best.outcome.model, Starts(shortfalls, best.resolution))
