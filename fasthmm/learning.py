"""`fit` and `fit_each`, which fit models without given starting values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeVar, overload

from numpy.typing import ArrayLike

from .data.types import Data, Labels, Lengths, Seed
from .emissions import Emission, Independent
from .fitting.each import Fits, search_each
from .fitting.entries import ByName, Frozen
from .fitting.result import Fit
from .fitting.search import Search
from .fitting.search.specification import Specification
from .fitting.session import MAX_ITER, TOL, Callback, Session
from .model import as_hmm
from .storage import PathLike
from .transitions import Transitions

E = TypeVar("E", bound=Emission)


@overload
def fit(x: Data, n_states: int, family: type[E], **options: object) -> Fit[E]: ...


@overload
def fit(
    x: Data, n_states: int, family: Sequence[type[Emission]], **options: object
) -> Fit[Independent]: ...


def fit(  # type: ignore[misc]
    x: Data,
    n_states: int,
    family: type[Emission] | Sequence[type[Emission]],
    *,
    lengths: Lengths = None,
    seed: Seed = None,
    restarts: int | None = None,
    start: Literal["smoothed", "free", "stationary", "logistic"] = "smoothed",
    transitions: type[Transitions] | Literal["matrix"] | None = None,
    left_right: bool = False,
    end: bool | Literal["last"] = False,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    weights: ArrayLike | None = None,
    labels: Labels = None,
    pseudocount: float | ByName = 0.0,
    frozen: Frozen = (),
    equal: ByName | None = None,
    prior_sds: ByName | None = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    checkpoint: PathLike | None = None,
    **options: object,
) -> Fit[Any]:
    """Fit a model from scratch: try many starts, and finish the best.

    Parameters
    ----------
    x : one sequence, a batch, a list of sequences, a table, a `Sequences` or `Batches`
    n_states : K
    family : a class of emissions, such as `fh.Gaussian`; or a list, with one for each column
    seed : the same seed gives the same model
    restarts : how many starts to try. By default, the search goes on until several agree, within
        a budget that depends on the size of the data
    start : "smoothed" adds a pseudocount of 1/K to the start distribution (a weak Dirichlet
        prior). "free" is maximum likelihood. "stationary" is the chain's stationary distribution.
        "logistic" is a `LogisticStart` on the data's covariates
    transitions : a kind, such as `fh.SemiMarkov`. By default a matrix, or `fh.Logistic` if the
        data has covariates. With "matrix", they do not act on the transitions
    left_right : begin in state 0, and allow transitions only to the same state or the next
    end : also learn where sequences stop. With "last", they stop only in the last state
    lengths, max_iter, tol, weights, labels, pseudocount, frozen, equal, prior_sds, progress,
    callback, checkpoint : as for `HMM.fit`. A frozen parameter keeps its starting value
    **options : for the family or the transitions, such as `covariance="full"`, `n_symbols=`
        or `lags=`

    Returns
    -------
    A `Fit`. Unless labels, `left_right` or a class of your own fix their order, its model's states
    are sorted by the mean of the first column, or if that is an angle, by its concentration. For
    symbols, the most visited state comes first.

    Examples
    --------
    >>> truth = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([9, 1]))
    >>> fit = fh.fit(truth.sample(5000, seed=0).observations, 2, fh.Poisson, seed=0)
    >>> fit.model.emission.rates.ravel().round()
    array([1., 9.])
    """
    session = Session(as_hmm, max_iter, tol, progress, callback)
    wanted = Specification(n_states, family, start, transitions, left_right, end, options)
    search = Search(
        wanted, restarts, seed, wanted.m_step(pseudocount, frozen, equal, prior_sds), session
    )
    return search.fit(*wanted.read(x, lengths, weights, labels), checkpoint)


def fit_each(
    x: Data,
    n_states: int,
    family: type[Emission] | Sequence[type[Emission]],
    *,
    lengths: Lengths = None,
    seed: Seed = None,
    restarts: int | None = None,
    start: Literal["smoothed", "free", "stationary", "logistic"] = "smoothed",
    transitions: type[Transitions] | Literal["matrix"] | None = None,
    left_right: bool = False,
    end: bool | Literal["last"] = False,
    max_iter: int = MAX_ITER,
    tol: float | None = TOL,
    weights: ArrayLike | None = None,
    labels: Labels = None,
    pseudocount: float | ByName = 0.0,
    frozen: Frozen = (),
    equal: ByName | None = None,
    prior_sds: ByName | None = None,
    progress: bool | None = None,
    **options: object,
) -> Fits[Any]:
    """Fit a model from scratch to each sequence.

    Parameters
    ----------
    x : a batch, a list of sequences, a `Sequences` or `Batches`
    n_states, family, lengths, seed, restarts, start, transitions, left_right, end, max_iter, tol,
    weights, labels, pseudocount, frozen, equal, prior_sds, progress, **options : as for `fit`

    Returns
    -------
    For each sequence, the `Fit` that `fit` gives on it alone with this seed; text has one alphabet
    for all. Errors and Dask are as for `HMM.fit_each`.

    Examples
    --------
    >>> fits = fh.fit_each([[0, 2, 1, 30, 30, 1], [3, 3, 50, 50, 3]], 2, fh.Poisson, seed=0)
    >>> [fit.model.emission.rates.ravel().round().tolist() for fit in fits]
    [[1.0, 30.0], [3.0, 50.0]]
    """
    session = Session(as_hmm, max_iter, tol, progress, None)
    wanted = Specification(n_states, family, start, transitions, left_right, end, options)
    search = Search(
        wanted, restarts, seed, wanted.m_step(pseudocount, frozen, equal, prior_sds), session
    )
    return search_each(search, *wanted.read(x, lengths, weights, labels))
