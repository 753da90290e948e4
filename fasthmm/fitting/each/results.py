"""The results, warnings and errors of `fit_each`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, overload
from weakref import WeakValueDictionary

import numpy as np

from ...data.checks import Array, read_only
from ...data.symbols import shown
from ...emissions import Emission
from ...inference import Model
from ..diagnosis import warn
from ..mstep import MStep
from ..result import Fit
from ..rows import RowLayout

E = TypeVar("E", bound=Emission | None, covariant=True)

_MOST_NAMED = 10


@dataclass(eq=False)
class Finished:
    """Finished fits of one form, stored as arrays. Indexing builds a `Fit`.

    A `Fit` is built only on demand, because building it can take longer than the fitting did.
    """

    as_hmm: Callable[[Model], Any]
    like: Model
    """A model with the same structure, into which a row's values are put."""
    m_step: MStep
    rows: Array
    log_likelihoods: Array
    histories: Array
    bounds: Array
    """Where each fit's history begins in `histories`, and where the last one ends."""
    converged: Array
    n_scored: Array

    @cached_property
    def _layout(self) -> RowLayout:
        return RowLayout(self.like, self.m_step)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_layout"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "stacker" in state:  # pickled by version 0.2
            state["like"] = state.pop("stacker").template
        vars(self).update(state)

    def history(self, n: int) -> Array:
        return self.histories[self.bounds[n] : self.bounds[n + 1]].copy()

    def __getitem__(self, n: int) -> Fit[Any]:
        return Fit(
            self.as_hmm(self._layout.model(self.rows[n], self.like, is_trusted=True)),
            self.log_likelihoods.item(n),
            read_only(self.history(n)),
            self.converged.item(n),
            self.m_step,
            self.n_scored.item(n),
        )


class Fits(Sequence[Fit[E]]):
    """The result of `fit_each`: a read-only sequence with one `Fit` for each input sequence.

    It can be indexed, sliced, iterated over and pickled like a list. A slice is a list.

    Examples
    --------
    >>> fits = fh.HMM([1], [[1]], fh.Poisson([1])).fit_each([[1, 3], [5, 6, 7]])
    >>> len(fits), fits[-1].model.emission.rates
    (2, array([[6.]]))
    """

    def __init__(self, stores: list[Any], places: Array) -> None:
        self._stores, self._places = stores, places
        self._held: WeakValueDictionary[tuple[int, int], Fit[E]] = WeakValueDictionary()

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, index: int) -> Fit[E]: ...

    @overload
    def __getitem__(self, index: slice) -> list[Fit[E]]: ...

    def __getitem__(self, index: int | slice) -> Any:
        numbers = range(len(self))[index]
        if isinstance(numbers, range):
            return [self[n] for n in numbers]
        store, at = self._places[numbers].tolist()
        if store < 0:
            return None
        return self._held.get((store, at)) or self._held.setdefault(
            (store, at), self._stores[store][at]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Fits, (self._stores, self._places)

    def __repr__(self) -> str:
        return f"<Fits of {len(self):,} sequence{'s' * (len(self) != 1)}>"


class FitEachError(ValueError):
    """The error that `fit_each` raises if some sequences could not be fitted.

    It is raised at the end, after all the other sequences have been fitted.

    Attributes
    ----------
    fits : the `Fit` of each sequence, with None for each sequence that failed
    errors : a dict from the index of each failed sequence to its exception

    Examples
    --------
    >>> try:
    ...     fh.HMM([1], [[1]], fh.Poisson([1])).fit_each([[1, 3], [-1], [7]])
    ... except fh.FitEachError as error:
    ...     print(list(error.errors), error.fits[1], error.fits[2].model.emission.rates)
    [1] None [[7.]]
    """

    def __init__(self, message: str, fits: Fits[Any], errors: Mapping[int, Exception]) -> None:
        super().__init__(message)
        self.fits, self.errors = fits, dict(errors)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.fits, self.errors)


class Collector:
    """Collects each sequence's fit, warnings or error.

    The `number` that its methods take counts from the first sequence of the latest batch.
    """

    def __init__(self, noun: str = "sequence") -> None:
        self.noun = noun
        self.errors: dict[int, Exception] = {}
        self._stores: list[Any] = []
        self._places: list[Array] = []
        self._fit_warnings: dict[str, dict[int, str]] = {}
        self._ids: dict[int, str] = {}
        self.first = 0

    def open(self, n: int, ids: Array | None = None) -> None:
        """Begin a batch of n sequences."""
        self.first += len(self._places[-1]) if self._places else 0
        self._places.append(np.full((n, 2), -1))
        self._latest_ids = ids

    def keep(self, numbers: Array | int, store: Any, places: Array | int = 0) -> None:
        """Record that the fit of sequence numbers[i] is store[places[i]]."""
        self._stores.append(store)
        self._places[-1][numbers, 1] = places
        self._places[-1][numbers, 0] = len(self._stores) - 1

    def _overall_number(self, number: int) -> int:
        """The sequence's number over all batches. Its id is remembered for messages."""
        if (ids := self._latest_ids) is not None:
            self._ids[self.first + number] = f" (id {shown(ids[number])})"
        return self.first + int(number)

    def note(self, number: int, concern: str) -> None:
        """Record a warning. Its first three words, without digits, identify its kind."""
        kind = " ".join(re.sub(r"\d", "", concern).split()[:3])
        texts = self._fit_warnings.setdefault(kind, {})
        earlier = texts.setdefault(overall := self._overall_number(number), concern)
        if concern not in earlier:
            texts[overall] = f"{earlier}. Also, {concern}"

    def fail(self, number: int, error: Exception) -> None:
        self.errors[self._overall_number(number)] = error.with_traceback(None)

    def fits(self) -> Fits[Any]:
        return Fits(self._stores, np.concatenate([np.empty((0, 2), int), *self._places]))

    def _summary(self, texts: Mapping[int, object]) -> str:
        """One message that lists the sequences in `texts`, and gives the first one's text."""
        numbers = sorted(texts)
        names = [f"{n}{self._ids.get(n, '')}" for n in numbers[:_MOST_NAMED]]
        if len(numbers) == 1:
            return f"{self.noun} {names[0]}: {texts[numbers[0]]}"
        more = f" and {len(numbers) - len(names):,} more" if numbers[_MOST_NAMED:] else ""
        return f"{self.noun}s {', '.join(names)}{more}. For the first of these, {texts[numbers[0]]}"

    def warnings(self) -> Iterator[str]:
        return map(self._summary, self._fit_warnings.values())

    def failure(self) -> str:
        return f"there is no fit for {self._summary(self.errors)}"

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, cause: BaseException | None, traceback: object) -> None:
        """Warn and raise once, at the end. An exception that ends the work early gets `.fits`."""
        if cause is not None:
            vars(cause)["fits"] = self.fits()
            cause.add_note(
                "The .fits attribute of this exception has the finished fits, and None for the rest"
            )
            return
        for message in self.warnings():
            warn(message)
        if self.errors:
            message = (
                f"{self.failure()}. This error's .fits attribute has the other fits, and its "
                ".errors attribute has the exceptions"
            )
            raise FitEachError(message, self.fits(), self.errors)
