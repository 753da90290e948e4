import numpy as np
import pytest

from fasthmm import textbook
from tests import oracle
from tests.support import assert_logs, assert_probabilities

A = np.array([[0.7, 0.2, 0.1], [0.4, 0.5, 0.1], [0.3, 0.1, 0.6]])
B = np.array([[0.5, 0.4, 0.1, 0.0], [0.1, 0.3, 0.4, 0.2], [0.2, 0.1, 0.1, 0.6]])
PI = np.array([0.6, 0.3, 0.1])
OBS = [0, 1, 3, 2, 2, 0, 3, 3, 1]

conventions = pytest.mark.parametrize(
    ("stochastic", "turn"), [("rows", np.array), ("columns", np.transpose)]
)


@conventions
def test_inference(stochastic, turn):
    given = turn(A).tolist(), turn(B).tolist(), PI, OBS, stochastic
    frames = oracle.categorical_frames(B, OBS)
    expected = oracle.solve(PI, A, frames)
    assert_logs(textbook.log_likelihood(*given), expected.log_likelihood)
    assert_logs(textbook.log_alpha(*given), expected.log_alpha)
    assert_logs(textbook.log_beta(*given), expected.log_beta)
    assert_probabilities(textbook.gamma(*given), expected.gamma)
    assert_probabilities(textbook.xi(*given), expected.xi)
    path, log_prob = textbook.viterbi(*given)
    assert_logs([log_prob, oracle.path_score(PI, A, frames, path)], [expected.viterbi_score] * 2)


@conventions
@pytest.mark.parametrize("n_iter", [0, 1, 4])
def test_baum_welch_answers_in_the_callers_convention(stochastic, turn, n_iter):
    batch, models = [OBS, OBS[3:]], [(PI, A, B)]
    for _ in range(n_iter):
        models.append(oracle.baum_welch(*models[-1], batch))
    a, b, pi, history = textbook.baum_welch(turn(A), turn(B), PI, batch, stochastic, n_iter=n_iter)
    for actual, expected in zip((pi, turn(a), turn(b)), models[-1]):
        assert_probabilities(actual, expected)
        assert actual.flags.writeable
    assert_logs(history, [oracle.categorical_counts(*model, batch)[0] for model in models])


def test_pi_may_be_a_column_vector():
    pi = textbook.baum_welch(A.T, B.T, PI[:, None], OBS, "columns", n_iter=1)[2]
    assert_probabilities(pi, oracle.baum_welch(PI, A, B, [OBS])[0][:, None])


def test_the_convention_is_never_guessed():
    with pytest.raises(ValueError, match='pass stochastic="columns"'):
        textbook.gamma(A.T, B.T, PI, OBS)
    with pytest.raises(ValueError, match='pass stochastic="rows"'):
        textbook.gamma(A, B, PI, OBS, stochastic="columns")


def test_matrices_that_fit_both_conventions_are_read_as_told():
    both = np.array([[0.6, 0.3, 0.1], [0.1, 0.6, 0.3], [0.3, 0.1, 0.6]])
    for stochastic, rows in [("rows", both), ("columns", both.T)]:
        expected = oracle.solve(PI, rows, oracle.categorical_frames(rows, [0, 1, 1, 2]))
        assert_probabilities(textbook.xi(both, both, PI, [0, 1, 1, 2], stochastic), expected.xi)


def test_errors_speak_of_the_textbooks_arguments():
    with pytest.raises(ValueError, match=r"`transitions` means A\b"):
        textbook.gamma(2 * A, B, PI, OBS)
    with pytest.raises(ValueError, match=r"`probs` means B\.T"):
        textbook.gamma(A.T, B, PI, OBS, "columns")
    with pytest.raises(ValueError, match="stochastic must be"):
        textbook.gamma(A, B, PI, OBS, "cols")
    with pytest.raises(ValueError, match="n_iter"):
        textbook.baum_welch(A, B, PI, OBS, n_iter=-1)
