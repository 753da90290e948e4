"""What a subclass's `_accumulate_sufficient_statistics` is handed for each sequence."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..checks import Array
from ..engine.markov import logarithm
from ..model import HMM
from .inputs import spans


class _Likelihoods(np.ndarray):
    """Plain likelihoods that remember their logarithms, which do not underflow."""

    logs: Array


def lattices(
    chain: HMM, logs: Array, lengths: Array | None, is_scaled: bool
) -> Iterator[tuple[Array, ...]]:
    """Each sequence's likelihoods, posteriors, alpha and beta, all found in one batch."""
    tables = chain.posteriors, chain.log_alpha, chain.log_beta
    gamma, alpha, beta = (method(logs, lengths) for method in tables)
    for rows in spans(lengths):
        if is_scaled:
            yield _scaled(logs[rows], gamma[rows], alpha[rows], beta[rows])
        else:
            yield logs[rows], gamma[rows], alpha[rows], beta[rows]


@np.errstate(under="ignore", over="ignore")
def _scaled(logs: Array, gamma: Array, alpha: Array, beta: Array) -> tuple[Array, ...]:
    likelihoods = np.exp(logs).view(_Likelihoods)
    likelihoods.logs = logs
    so_far = np.logaddexp.reduce(alpha, axis=1, keepdims=True)
    before = np.vstack([[0], so_far[:-1]])
    return likelihoods, gamma, np.exp(alpha - so_far), np.exp(beta + before - so_far[-1])


def log_likelihoods(lattice: Any, is_scaled: bool) -> Any:
    """The first of a sequence's `lattices`, as logarithms."""
    if hasattr(lattice, "logs"):
        return lattice.logs
    return logarithm(lattice) if is_scaled else lattice
