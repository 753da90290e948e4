import pytest

from tests.project.test_examples import figures
from tests.support import shared_data, shared_json

pytest.importorskip("pandas")


def test_a_simulated_disease(run):
    rates = figures(r"([\d.]+) a year", run("continuous_time"))
    assert rates == pytest.approx([0.1, 0.04, 0.25, 0.06, 0.35], abs=0.04)


def test_heart_transplants_have_the_fit_and_the_errors_that_msm_gives(run):
    output = run("continuous_time", shared_data("cav/cav.csv"))
    known = shared_json("cav/reference.json")["computed"]["misclassified"]
    assert figures(r"log L: ([\d.]+)", output) == pytest.approx([3933.738], abs=2e-3)
    errors = [known["se_Q"][i][j] for i, j in [(0, 1), (0, 3), (1, 2), (1, 3), (2, 3)]]
    assert figures(r"error ([\d.]+)", output) == pytest.approx(errors, abs=1e-3)


def test_simulated_speech(run):
    errors, aligned = figures(r"([\d.]+)%", run("connected_digits"))
    assert errors < 2 and aligned > 98


def test_strings_of_spoken_digits(run):
    output = run("connected_digits", shared_data("spoken_digits/mfcc.csv.gz"))
    errors, aligned = figures(r"([\d.]+)%", output)
    assert errors < 20 and aligned > 80
