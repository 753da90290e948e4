import runpy
import signal
import sys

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


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_raises():
    """A process that a shell starts in the background ignores SIGINT, which some tests send."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def run(monkeypatch, capsys):
    """Run an example script, and return what it prints."""
    from tests.support import ROOT

    def run(script, *arguments):
        monkeypatch.setenv("MPLBACKEND", "agg")
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / f"{script}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run
