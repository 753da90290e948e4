"""Properties of an emission that follow from its family and `fh.fit`'s options, before fitting."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..data.schema import Alphabet
from .base import Emission


class Requested(NamedTuple):
    """A family that is to be fitted."""

    family: type[Emission]
    options: Mapping[str, Any]
    width: int | None = None
    """The number of columns that it reads, if that is known yet."""

    def leaves(self) -> Iterator["Requested"]:
        """Yield the families that are not composites, in the order of their columns."""
        children = self.family._child_families(self.options, self.width)
        if not children:
            yield self
        for child in children:
            yield from Requested(*child).leaves()

    def families(self) -> list[type[Emission]]:
        """Return the family of each column."""
        return [leaf.family for leaf in self.leaves() for _ in range(leaf.width or 0)]

    def alphabets(self) -> tuple[Alphabet | None, ...]:
        """Return the symbols that the options name for each column, or () if they name none."""
        found: tuple[Alphabet | None, ...] = ()
        for family, options, width in self.leaves():
            found += family._given_alphabets(**options) or (None,) * (width or 0)
        return found if any(found) else ()

    def may_be_scalar(self) -> bool:
        """Whether an observation could be one number."""
        return all(leaf.family._may_be_scalar for leaf in self.leaves())

    def most_lags(self) -> int:
        """Return the largest number of lags. An invalid `lags`, which `initial` rejects, is 0."""
        each = (leaf.options.get("lags", leaf.family.n_lags) for leaf in self.leaves())
        return max(int(lags) if isinstance(lags, int | np.integer) else 0 for lags in each)

    def is_built_in(self) -> bool:
        """Whether the family, and any families that it consists of, belong to this library."""
        return all(own.family._is_built_in for own in (self, *self.leaves()))
