"""The option `parts` of `fh.fit`: each a family, its number of columns, and perhaps its options."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

from ..data.checks import count
from .base import Emission

_EXAMPLE = 'parts=[(fh.Gaussian, 2, {"covariance": "full"}), (fh.Poisson, 1)]'


def slices(sizes: Iterable[int]) -> list[slice]:
    """Consecutive slices of these sizes, starting from 0."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def checked_parts(parts: Any, width: int | None) -> list[tuple[Any, slice, dict[str, Any]]]:
    """Each part's family, columns and options. `width` is the data's, if it is known."""
    if not isinstance(parts, list | tuple) or not parts:
        raise ValueError(f"to fit Independent, name each family and its columns: {_EXAMPLE}")
    families, widths, options = zip(*(_checked_part(n, part) for n, part in enumerate(parts)))
    if width not in (None, sum(widths)):
        raise ValueError(f"parts take {sum(widths)} columns in all, but x has {width}")
    return list(zip(families, slices(widths), options))


def _checked_part(n: int, part: Any) -> tuple[Any, int, dict[str, Any]]:
    match part:
        case [type() as family, width, *options] if issubclass(family, Emission):
            if not options or (len(options) == 1 and isinstance(options[0], dict)):
                return family, count(f"the columns of parts[{n}]", width, 1), dict(*options)
    raise TypeError(f"parts[{n}] is {part!r}, but it must be (family, columns), as in {_EXAMPLE}")
