"""The examples in docstrings run, and print what they show. `np` and `fh` are given."""

import doctest
import importlib

import numpy as np
import pytest

import fasthmm as fh
from tests.support import ROOT


def modules_with_examples():
    for path in sorted([*(ROOT / "fasthmm").rglob("*.py"), *(ROOT / "kernels").rglob("*.py")]):
        if ">>>" in path.read_text(encoding="utf-8"):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            yield "fasthmm." + name.removeprefix("fasthmm.")


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_examples(name, tmp_path, monkeypatch):
    if name in ("fasthmm.torch", "fasthmm.jax"):
        pytest.importorskip(name.removeprefix("fasthmm."))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    failed, attempted = doctest.testmod(
        importlib.import_module(name.removesuffix(".__init__")),
        extraglobs={"np": np, "fh": fh},
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
        verbose=False,
        report=False,
    )
    assert attempted and not failed
