"""`fit` and `fit_each`, which choose their own starting values."""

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
    """Fit a hidden Markov model to data, choosing the starting values automatically.

    The likelihood of an HMM usually has several local maxima. This function therefore tries many
    starting values, and runs the EM (Baum-Welch) algorithm to convergence from the best of them.
    All the sequences in `x` share one model. To fit a model to each sequence, use `fh.fit_each`. To
    give your own starting values, use `HMM.fit`.

    Parameters
    ----------
    x : one sequence, a batch of sequences of equal length, a list of sequences, a table, a
        `Sequences` or `Batches`. NaN marks a missing observation. Use a `Sequences` to add
        covariates, regressors or times.
    n_states : the number of hidden states, K.
    family : the class of the emission (state-dependent) distribution, such as `fh.Gaussian` or
        `fh.Poisson`. A list gives one class for each column of the data, and the columns are then
        independent given the state.
    lengths : the length of each sequence, if `x` contains several concatenated sequences.
    seed : the random seed. The same seed gives the same model.
    restarts : the number of starting points (sets of starting values) to try. By default, the
        search continues until several of them reach the highest maximum found, or until it reaches
        a limit that depends on the size of the data.
    start : how the initial distribution is estimated.
        - "smoothed" adds a pseudocount of 1/K to each state. This is a weak Dirichlet prior, so
          the result is not quite the maximum-likelihood estimate.
        - "free" gives the maximum-likelihood estimate.
        - "stationary" uses the stationary distribution of the chain.
        - "logistic" fits a `LogisticStart`, which depends on the covariates.
    transitions : the class of the transition model, such as `fh.SemiMarkov`. The default is a
        constant transition matrix, or `fh.Logistic` if the data has covariates. Pass "matrix" to
        keep a constant matrix when the covariates are meant only for `start="logistic"`.
    left_right : whether to fit a left-to-right model. Every sequence then starts in state 0, and
        state i can be followed only by state i or state i + 1.
    end : whether to estimate the probability that a sequence ends after each state. With
        `end="last"`, sequences can end only in the last state. That option requires
        `left_right=True`.
    max_iter, tol : the iteration limit and the convergence tolerance, as for `HMM.fit`.
    weights, labels : the weights of the sequences and any known states, as for `HMM.fit`.
    pseudocount, prior_sds : Dirichlet and normal priors, as for `HMM.fit`.
    frozen, equal : fixed parameters and equality constraints, as for `HMM.fit`. A frozen parameter
        keeps its automatic starting value. To choose that value, use `HMM.fit`.
    progress, callback, checkpoint : as for `HMM.fit`.
    **options : options of the family or of the transition model, such as `covariance="full"`,
        `n_symbols=4` or `lags=1`.

    Returns
    -------
    A `Fit`. Its attribute `model` is the fitted `HMM`, and `print(fit)` shows a summary. It also
    has `log_likelihood`, `aic`, `bic` and `converged`. For standard errors and confidence
    intervals, call `fit.uncertainty(x)`.

    Notes
    -----
    The fitted states are sorted by increasing mean of the first column. If that column is an angle,
    they are sorted by its concentration. If it contains symbols, the most frequent state comes
    first. The states are not sorted if their order is determined by `labels`, by `left_right`, by
    constraints or priors that differ between states, or by a class of your own.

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
    """Fit a separate hidden Markov model to each sequence, choosing the starting values.

    Use it for many series that each need their own parameters, such as one for each stock or each
    customer. It is usually much faster than calling `fh.fit` in a loop. To give your own starting
    values, use `HMM.fit_each`.

    Parameters
    ----------
    x : a batch of sequences of equal length, a list of sequences, a `Sequences` or `Batches`.
    n_states : the number of hidden states in each model.
    family : the class of the emission distribution, such as `fh.Gaussian`, or a list with one class
        for each column.
    lengths, seed, restarts, start, transitions, left_right, end, max_iter, tol : as for `fh.fit`.
    weights, labels, pseudocount, frozen, equal, prior_sds, progress, **options : as for `fh.fit`.

    Returns
    -------
    A `Fits`, which contains one `Fit` for each sequence. Each is the result that `fh.fit` gives for
    that sequence alone with the same seed, up to rounding. If the observations are text, all the
    models share one set of symbols. For Dask data, the result is a lazy bag, which contains the
    exception in place of the `Fit` for any sequence that cannot be fitted.

    Raises
    ------
    FitEachError : if some sequences cannot be fitted. It is raised after all the sequences have
        been tried, and its attribute `fits` contains the successful fits.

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
