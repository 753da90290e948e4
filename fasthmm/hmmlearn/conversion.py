"""Conversion between an hmmlearn-style estimator and a native `fh.HMM`."""

from numbers import Integral
from types import ModuleType
from typing import Any

import numpy as np

from ..emissions import Categorical, Gaussian, GaussianMixture, Multinomial, Poisson
from ..emissions.categorical import MAX_INFERRED_SYMBOLS
from ..model import HMM
from .builtin import BuiltInHMM
from .em import BaseHMM
from .hmm import GMMHMM, CategoricalHMM, GaussianHMM, MultinomialHMM, PoissonHMM
from .vhmm import VariationalCategoricalHMM, VariationalGaussianHMM

_ESTIMATORS: dict[type, Any] = {
    Categorical: CategoricalHMM,
    Gaussian: GaussianHMM,
    GaussianMixture: GMMHMM,
    Multinomial: MultinomialHMM,
    Poisson: PoissonHMM,
}
_BY_NAME = {
    kind.__name__: kind
    for kind in (*_ESTIMATORS.values(), VariationalCategoricalHMM, VariationalGaussianHMM)
}


def to_native(estimator: object) -> HMM:
    """Convert an hmmlearn-style estimator to an `fh.HMM` with the same parameters.

    Parameters
    ----------
    estimator : BaseHMM
        An estimator of `fasthmm.hmmlearn`, or of hmmlearn itself, whose parameters are set.

    Returns
    -------
    HMM
        The model. If the estimator is a subclass with a custom density, the model has no emission
        distribution, and its methods take emission log-likelihoods in place of observations.

    Examples
    --------
    >>> to_native(PoissonHMM(1).fit([[2], [4]])).emission.rates.tolist()
    [[3.0]]
    """
    if isinstance(estimator, BaseHMM):
        return estimator._fh_native()
    theirs = [kind for kind in type(estimator).__mro__ if kind.__module__.startswith("hmmlearn.")]
    if not theirs or theirs[0].__name__ not in {*_BY_NAME, "BaseHMM"}:
        found = type(estimator).__name__
        raise TypeError(f"estimator must be a BaseHMM or one of {sorted(_BY_NAME)}, not {found}")
    has_own_density = any(
        getattr(getattr(estimator, hook), "__func__", None) is not getattr(theirs[0], hook)
        for hook in ("_compute_log_likelihood", "_compute_likelihood")
    )
    ours = (BaseHMM if has_own_density else _BY_NAME.get(theirs[0].__name__, BaseHMM))()
    ours.__dict__.update(vars(estimator))
    ours._check()
    return ours._fh_native() if isinstance(ours, BuiltInHMM) else ours._fh_chain()


def _require_convertible(model: HMM) -> None:
    if not isinstance(model, HMM):
        raise TypeError(
            f"model must be an fh.HMM, such as the .model of a fit, not {type(model).__name__}"
        )
    if type(model.emission) not in _ESTIMATORS:
        raise TypeError(
            f"hmmlearn has no estimator for the emission family {type(model.emission).__name__}. "
            "The families that can be converted are "
            f"{', '.join(family.__name__ for family in _ESTIMATORS)}"
        )
    if model.emission.n_lags:
        raise ValueError(
            "hmmlearn has no estimator for symbols with lags. Fit the model without `lags`"
        )
    if model.end is not None:
        raise ValueError(
            "hmmlearn has no estimator for a model with `end` probabilities. Use the model's own "
            "methods, or fit a model without `end`"
        )
    if not isinstance(model.start, np.ndarray):
        raise TypeError(
            "hmmlearn supports only a constant initial distribution, but this model's start is "
            f"{type(model.start).__name__}. Use the model's own methods, or fit a model with a "
            "constant start"
        )
    if not isinstance(model.transitions, np.ndarray):
        advice = "Use the model's own methods, or fit a model with a dense transition matrix"
        if hasattr(model.transitions, "toarray"):
            advice = "Pass fh.HMM(model.start, model.transitions.toarray(), model.emission)"
        raise TypeError(
            "hmmlearn supports only a dense, constant transition matrix, but this model's "
            f"transitions are {type(model.transitions).__name__}. {advice}"
        )


def _with_numbers_as_columns(emission: Categorical) -> Categorical:
    """Return the emission with the integer symbol n in column n, where hmmlearn reads it."""
    symbols: Any = emission.symbols
    if symbols is None or all(isinstance(symbol, str | bytes) for symbol in symbols):
        return emission
    if not all(
        isinstance(own, Integral) and 0 <= int(own) < MAX_INFERRED_SYMBOLS for own in symbols
    ):
        raise ValueError(
            "hmmlearn's symbols are small whole numbers from 0, but this model has other symbols. "
            "Replace its emission by fh.Categorical(model.emission.probs), and encode each symbol "
            "in the data as its position in model.emission.symbols"
        )
    columns = np.array(symbols, np.intp)
    probs = np.zeros((emission.n_states, columns.max() + 1))
    probs[:, columns] = emission.probs
    return Categorical(probs)


def from_native(model: HMM, module: ModuleType | None = None, **options: object) -> BaseHMM:
    """Convert an `fh.HMM` to an hmmlearn-style estimator with the same parameters.

    By default the estimator has `init_params=""`, so its `fit` starts from these parameters.

    Parameters
    ----------
    model : HMM
        A model with a constant initial distribution, a dense transition matrix, no `end`
        probabilities and no lags. Its emission must be `Categorical`, `Gaussian`,
        `GaussianMixture`, `Multinomial` or `Poisson`.
    module : module, optional
        Pass `hmmlearn.hmm` to get one of hmmlearn's own estimators. By default, the result is an
        estimator of `fasthmm.hmmlearn`.
    **options
        Further arguments for the estimator's constructor. The model determines `covariance_type`,
        `n_mix` and `n_features`, so a different value for one of these raises a `ValueError`.

    Returns
    -------
    BaseHMM
        The estimator. If the model's symbols are text, the estimator's data must contain their
        positions in `model.emission.symbols`.

    Examples
    --------
    >>> from_native(fh.HMM([1], [[1]], fh.Poisson([3])), n_iter=5)
    PoissonHMM(init_params='', n_iter=5)
    """
    _require_convertible(model)
    emission: Any = model.emission
    if type(emission) is Categorical:
        emission = _with_numbers_as_columns(emission)
    ours = _ESTIMATORS[type(emission)](model.n_states)
    ours.startprob_, ours.transmat_ = model.start.copy(), model.transitions.copy()
    ours._fh_from_emission(emission, ours.params)
    kind = type(ours) if module is None else getattr(module, type(ours).__name__)
    estimator = kind(model.n_states, **{"init_params": "", **options})
    for name in ("startprob_", "transmat_", *ours._fh_emission_attributes):
        value = getattr(ours, name)
        if options.get(name) is not None and options[name] != value:
            raise ValueError(
                f"{name}={options[name]!r} conflicts with the model, which has {name}={value!r}. "
                "Leave out that option"
            )
        setattr(estimator, name, value)
    # hmmlearn samples correctly from spherical covariances only if they have the shape (K,).
    if type(emission) is Gaussian:
        estimator.covars_ = emission.covariances
    if kind is not type(ours) and type(emission) is Multinomial and estimator.n_trials is None:
        raise ValueError(
            "hmmlearn's MultinomialHMM requires n_trials. Pass n_trials= to from_native"
        )
    return estimator
