import numpy as np
import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def python_passes(monkeypatch):
    """It gets an item for each E-step that a fit makes in the Python driver."""
    from fasthmm.fitting import point

    made, expect = [], point.e_step
    monkeypatch.setattr(point, "e_step", lambda *given: made.append(1) or expect(*given))
    return made
