"""No RuntimeWarning of NumPy leaves the library, whatever values a fit tries."""

import numpy as np
import pytest

import fasthmm as fh

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::fasthmm.FitWarning")


@pytest.fixture(autouse=True)
def default_settings():
    with np.errstate(all="warn", under="ignore"):
        yield


def test_a_trial_scale_of_a_student_t_may_overflow():
    truth = fh.HMM([0.5, 0.5], [[0.99, 0.01], [0.01, 0.99]], fh.Gaussian([0, 0], [1, 6]))
    x = truth.sample(3000, seed=0).observations.copy()
    x[np.random.default_rng(56).random(3000) < 0.05] = 0
    assert fh.fit(x, 3, fh.StudentT, seed=0).log_likelihood > truth.log_likelihood(x)


def test_a_users_density_may_overflow_or_take_the_logarithm_of_zero():
    class HalfNormal(fh.Emission):
        parameters = {"widths": fh.Parameter("K", "positive")}

        def log_density(self, x):
            return np.log(x >= 0) - 0.5 * (x / self.widths) ** 2 - np.log(self.widths)

    model = fh.HMM([0.5, 0.5], np.eye(2), HalfNormal([1e-300, 1]))
    assert model.log_likelihood([2.0]) == pytest.approx(np.log(0.5) - 2)
    assert model.log_likelihood([-1.0]) == -np.inf


def test_the_m_step_of_a_trial_student_t_may_be_undefined():
    rng = np.random.default_rng(1)
    x = rng.standard_t(2, 1000) * np.repeat([1, 6], 500)
    x[rng.random(1000) < 0.06] = 0
    one_state = fh.fit(x, 1, fh.StudentT).log_likelihood
    assert one_state < fh.fit(x, 4, fh.StudentT, seed=1, max_iter=100).log_likelihood < np.inf


def test_a_users_matrices_may_overflow():
    class Threshold(fh.Transitions):
        parameters = {"slope": fh.Parameter("")}
        n_states, n_covariates = 2, 1

        def matrices(self, covariates):
            switch = 1 / (1 + np.exp(-self.slope * covariates[:, :, None]))
            return abs(np.eye(2) - switch)

    model = fh.HMM([1, 0], Threshold(1), fh.Categorical(np.eye(2)))
    assert model.log_likelihood(fh.Sequences([0, 0, 1], covariates=[0, -1e4, 1e4])) == 0
