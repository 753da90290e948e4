"""The properties of a model that determine how its data is read."""

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

Alphabet = tuple[Hashable, ...]
Names = tuple[str, ...] | None
Levels = tuple[Alphabet | None, ...]
"""For each column of covariates or of regressors, a factor's levels, or None for numbers."""


class Spacing(NamedTuple):
    """The time between steps."""

    size: float
    is_in_days: bool
    """Whether the times are dates or time differences. Otherwise `size` is in their own unit."""
    column: str | None
    """The name of the column of times."""


Every = Spacing | Literal["row"] | None


def common_names(known: Names, found: Sequence[Names]) -> Names:
    """Return the names of data whose parts have the names `found`. The model's names come first."""
    return known if known and known in found else next(filter(None, found), None)


class Headers(NamedTuple):
    """The names, levels and spacing of a model's training data, by which it reads later data."""

    columns: Names = None
    covariates: Names = None
    """A factor has one name here, regardless of its number of indicators."""
    regressors: Names = None
    covariate_levels: Levels = ()
    """This has an entry for each column, even if the covariates had no names."""
    regressor_levels: Levels = ()
    every: Every = None

    @property
    def has_covariates(self) -> bool:
        return bool(self.covariates or self.covariate_levels)

    def of_batches(self, found: Sequence["Headers"]) -> "Headers":
        """Combine the headers of batches that were read by a model with these headers.

        Each header comes from the first batch that has it, but the model's names come first.
        """
        first = Headers(*(next(filter(None, own), own[0]) for own in zip(*found)))
        return first._replace(
            columns=common_names(self.columns, [own.columns for own in found]),
            covariates=common_names(self.covariates, [own.covariates for own in found]),
            regressors=common_names(self.regressors, [own.regressors for own in found]),
        )

    def after_a_fit_on(self, data: "Headers") -> "Headers":
        """Return the headers that a model has after a fit on data with the headers `data`.

        The names and the spacing are those of the latest data, since the parameters were fitted to
        it. Levels that are already known are kept, because they define the coefficients.
        """
        latest = Headers(*(new or known for known, new in zip(self, data)))  # type: ignore[arg-type]
        return latest._replace(
            covariate_levels=self.covariate_levels or data.covariate_levels,
            regressor_levels=self.regressor_levels or data.regressor_levels,
        )


NO_HEADERS = Headers()


class Schema(NamedTuple):
    width: int | None
    """The number of columns in one observation; None allows any."""
    takes_symbols: bool = False
    """Whether an observation is one symbol, so that an array (N, T) is a batch."""
    n_states: int = 0
    names: Names = None
    """The states' names, which labels may use."""
    columns: Names = None
    """The names of the columns to select from a table of observations."""
    alphabets: tuple[Alphabet | None, ...] = ()
    """The symbols that each column's codes 0, 1, ... represent, or None for a numeric column."""
    covariates: Names = None
    """The names of the columns to select from a table of covariates."""
    regressors: Names = None
    """The names of the columns to select from a table of regressors."""
    may_be_scalar: bool = True
    """Where the width is not known, whether it may be 1."""
    is_open: bool = False
    """Whether a fit has yet to fill in this schema. If so, the data keeps its own alphabets."""
    covariate_levels: Levels = ()
    regressor_levels: Levels = ()
    every: Every = None
    """The default spacing, for data that has times but specifies no spacing."""
    reads_times: bool = False
    """Whether the gaps between the times are to be the last covariate."""

    @property
    def headers(self) -> Headers:
        return Headers(*(getattr(self, name) for name in Headers._fields))
