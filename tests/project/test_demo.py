import re
import runpy
import sys

import pytest

from tests.support import ROOT, shared_text


def run_demo(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["vowels.py", *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / "vowels.py"), run_name="__main__")


def test_it_finds_the_vowels(monkeypatch, capsys):
    run_demo(monkeypatch)  # its text, and so where y falls, changes with Python's version
    assert re.search("Vowel state: a e i o u (y )?_\n", capsys.readouterr().out)


def test_it_takes_a_text_file(monkeypatch, capsys, tmp_path):
    text = shared_text("english_text/moby_dick.txt.gz")[:60_000]
    (tmp_path / "book.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
    run_demo(monkeypatch, tmp_path / "book.txt")
    assert "Vowel state: a e i o u _\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"123", "0 English letters"), ("text".encode("utf-16"), "as UTF-8")],
)
def test_it_says_what_is_wrong_with_a_file(monkeypatch, capsys, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "book.txt").write_bytes(content)
    with pytest.raises(SystemExit):
        run_demo(monkeypatch, tmp_path / "book.txt")
    assert cause in capsys.readouterr().err
