"""The library's exceptions."""

from collections.abc import Sequence
from typing import Any


class ImpossibleSequenceError(ValueError):
    """Raised when a result is undefined because a sequence has probability zero under the model.

    Attributes
    ----------
    sequences : the indices of all the sequences that have probability zero.

    Examples
    --------
    >>> heads = fh.HMM([1], [[1]], fh.Categorical([[1, 0]]))
    >>> try:
    ...     heads.viterbi([[0, 0], [0, 1]])
    ... except fh.ImpossibleSequenceError as error:
    ...     print(error.sequences)
    [1]
    """

    def __init__(self, message: str, sequences: Sequence[int]) -> None:
        super().__init__(message)
        self.sequences = list(sequences)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.sequences), self.__dict__


class TooLargeError(MemoryError, ValueError):
    """Raised when a result would not fit in the machine's memory."""
