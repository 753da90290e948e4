"""`fh.fit` resumes from a checkpoint only on data with the same columns."""

import numpy as np
import pandas as pd
import pytest

import fasthmm as fh

X = np.random.default_rng(0).normal(np.repeat([0, 4], 30)[:, None], 1, (60, 2))
TABLE, WORDS = pd.DataFrame(X, columns=["a", "b"]), np.where(X[:, 0] > 1, "high", "low")


def fit(x, family, path):
    return fh.fit(x, 2, family, seed=0, restarts=1, checkpoint=path)


@pytest.mark.parametrize(
    ("first", "second", "family", "cause"),
    [
        (X, X[:, :1], fh.Gaussian, "numbers of columns differ: its data had 2, but x has 1"),
        (TABLE, TABLE.set_axis(["c", "d"], axis=1), fh.Gaussian, "names of the columns differ"),
        (X, fh.Sequences(X, covariates=X[::-1, 0]), fh.Gaussian, "x has covariates"),
        (X, fh.Sequences(X, regressors=X[::-1, 0]), fh.Regression, "x has regressors"),
        (WORDS, np.char.upper(WORDS), fh.Categorical, "symbols differ"),
        (
            TABLE.assign(b=WORDS),
            TABLE.assign(b=np.char.upper(WORDS)),
            [fh.Gaussian, fh.Categorical],
            "symbols differ",
        ),
    ],
)
def test_other_columns_are_refused(first, second, family, cause, tmp_path):
    path = tmp_path / "fit.npz"
    expected = fit(first, family, path).log_likelihood
    with pytest.raises(ValueError, match=cause):
        fit(second, family, path)
    assert fit(first, family, path).log_likelihood == pytest.approx(expected)


def test_a_missing_folder_is_reported_before_the_search(tmp_path):
    class Unused(fh.Gaussian):
        @classmethod
        def initial(cls, x, posteriors, rng):
            raise AssertionError

    with pytest.raises(FileNotFoundError, match="folder for the checkpoint does not exist"):
        fit(X, Unused, tmp_path / "absent" / "fit.npz")


@pytest.mark.filterwarnings("ignore::fasthmm.FitWarning")
@pytest.mark.parametrize(
    "x",
    [
        TABLE.to_numpy(),
        fh.Batches([X[:30], TABLE[30:]]),
        fh.Sequences.from_table(TABLE.assign(site="north"), ["a", "b"], covariates="site"),
    ],
)
def test_the_same_data_resumes(x, tmp_path):
    first, second = (fit(x, fh.Gaussian, tmp_path / "fit.npz") for _ in range(2))
    assert second.log_likelihood == pytest.approx(first.log_likelihood)
