import runpy
import sys

import pytest

from tests.support import ROOT


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setenv("MPLBACKEND", "agg")
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / f"{script}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run
