"""Makes the functions on scores callable from a user's `@njit` function, through object mode."""

from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload

from . import functions


def _result_types(transitions: Any, emissions: Any) -> dict[str, Any]:
    """The Numba type of each function's result, for arguments of these types."""
    if not (isinstance(transitions, types.Array) and isinstance(emissions, types.Array)):
        raise TypingError("in compiled code, log_transitions and log_emissions must be arrays")
    if emissions.ndim not in (2, 3):
        raise TypingError("log_emissions must have the shape (T, K), or (N, T, K) for a batch")
    totals = types.float64 if emissions.ndim == 2 else types.float64[::1]
    paths = types.Array(types.intp, emissions.ndim - 1, "C")
    gamma, xi = (types.Array(types.float64, own.ndim, "C") for own in (emissions, transitions))
    return {
        "log_likelihood": totals,
        "viterbi": types.Tuple([paths, totals]),
        "posteriors": gamma,
        "forward_backward": types.Tuple([totals, gamma, xi]),
    }


def _register(function: Callable[..., Any]) -> None:
    # Numba requires the same parameters in both functions, annotations included.
    def choose(log_start, log_transitions, log_emissions, lengths=None, log_end=None):  # type: ignore[no-untyped-def]
        result_type = _result_types(log_transitions, log_emissions)[function.__name__]

        def call(log_start, log_transitions, log_emissions, lengths=None, log_end=None):  # type: ignore[no-untyped-def]
            with numba.objmode(result=result_type):
                result = function(log_start, log_transitions, log_emissions, lengths, log_end)
            return result

        return call

    overload(function)(choose)


def register() -> None:
    for name in ("log_likelihood", "viterbi", "posteriors", "forward_backward"):
        _register(getattr(functions, name))
