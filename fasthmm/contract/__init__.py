"""`check_family`, which tests that a user's emission family behaves as the library requires."""

from __future__ import annotations

import numpy as np

from ..data.reading import as_packed
from ..data.types import Data
from ..emissions import Emission
from ..emissions.base import unwrapped
from ..emissions.composite import Composite
from ..inference import Model
from . import agreement, density, m_step
from .subject import Subject, fail


def check_family(emission: Emission, x: Data) -> None:
    """Test that your own emission family meets the requirements of `Emission`.

    The function tests the declaration of the parameters, `log_density`, and saving and loading. If
    the family defines `statistics`, `update`, `initial`, `gradient`, `sample` or `marginals`, it
    also tests that they are consistent with `log_density`. The tests use fixed random seeds. They
    cannot show that `log_density` is the density that you intended.

    Parameters
    ----------
    emission : an instance of the family, preferably with two or more states that differ. If
        `update` imposes a constraint, the instance's parameters must satisfy it.
    x : data that the emission could have produced, in any form that `HMM.log_likelihood` accepts.
        The data must fit in memory. A few hundred steps are enough, and at most 1,000 are used.

    Returns
    -------
    None, if all the tests pass.

    Raises
    ------
    ValueError : at the first test that fails. The message says what is wrong and how to correct it.

    Examples
    --------
    >>> class Exponential(fh.Emission):
    ...     parameters = {"means": fh.Parameter("K", "positive")}
    ...
    ...     def log_density(self, x):
    ...         return -x / self.means - np.log(self.means)
    >>> fh.check_family(Exponential([1, 30]), [0.5, 2, 40, 11])
    Traceback (most recent call last):
    ValueError: Exponential.log_density gives nan for a missing observation, ...
    """
    if not isinstance(emission, Emission):
        raise TypeError(
            f"emission must be an instance of a subclass of fh.Emission, not {emission!r}. Create "
            "an instance by calling the class with values for its parameters"
        )
    if not hasattr(emission, "n_states"):
        fail(emission, ' has no n_states. Declare a parameter with the axis "K", or set n_states')
    k = emission.n_states
    model = Model.checked(np.full(k, 1 / k), np.eye(k), emission, None)
    rows = np.asarray(emission._inputs(as_packed(x, None, model.schema)), np.float64)
    with np.errstate(all="ignore"):
        for factor, columns in emission._factors():
            _run_checks(Subject(unwrapped(factor), rows[:, columns]))
        is_subclass = isinstance(emission, Composite) and emission._has_own_sample
        if is_subclass and not (emission.n_lags or emission.n_regressors):
            agreement.check_sample(Subject(emission, rows))


def _run_checks(subject: Subject) -> None:
    """Run the checks in order. Each check assumes that the earlier ones have passed."""
    density.check_declaration(subject)
    density.check_density(subject)
    density.check_missing_values(subject)
    density.check_saving(subject)
    weights = subject.posteriors()
    if subject.defines("statistics", "update", "_densities"):
        m_step.check_statistics(subject, weights)
        m_step.check_update(subject, weights)
        m_step.check_frozen(subject, weights)
    m_step.check_initial(subject, weights)
    agreement.check_gradient(subject, weights)
    agreement.check_marginals(subject, weights)
    # A `Categorical` with lags encodes the lags and the symbol together in one column, so a
    # drawn symbol cannot be written into its rows.
    is_coded = subject.emission.n_lags and subject.x.shape[1] == subject.emission.n_features
    if subject.defines("sample") and not is_coded:
        agreement.check_sample(subject)
