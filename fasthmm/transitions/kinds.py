"""Selection of the kind of transitions from a user's arguments."""

from .base import Transitions
from .logistic import Logistic
from .matrix import Matrix
from .sparse import Sparse


def as_transitions(transitions: object, end: object) -> Transitions:
    """Convert the arguments `transitions` and `end` of `HMM` to a `Transitions`."""
    if isinstance(transitions, Transitions):
        is_replaced = not type(transitions).matrices.__module__.startswith("fasthmm.")
        if is_replaced and transitions._is_compiled:
            raise TypeError(
                f"{type(transitions).__name__}.matrices would never be called, because its base "
                "class computes the transition matrices in compiled code. Subclass fh.Transitions "
                "instead"
            )
        return transitions if end is None else transitions._ending(end)
    if hasattr(transitions, "tocsr"):
        return Sparse.of(transitions, end)
    return Matrix(transitions, end)


def default_kind(n_covariates: int) -> type[Transitions]:
    """Return the kind of transitions that `fh.fit` learns by default."""
    return Logistic if n_covariates else Matrix
