"""Run hmmlearn's installed tests against the adapter: `make hmmlearn-suite`.

It fails if any test fails other than those that docs/hmmlearn.md explains.
"""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

import fasthmm.hmmlearn

PASS_ON_HMMLEARN = 289
EXPLAINED = {
    "test_underflow_from_scaling[scaling]",
    "test__check_and_set_categorical_n_features[scaling]",
    "test__check_and_set_categorical_n_features[log]",
    "test_chunked[full]",
}


class Tally:
    def __init__(self):
        self.passed, self.failed = 0, set()

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.failed.add(report.nodeid.rpartition("::")[2])
        elif report.when == "call" and report.passed and not hasattr(report, "wasxfail"):
            self.passed += 1


def main(arguments):
    folder = Path(importlib.util.find_spec("hmmlearn").origin).with_name("tests")
    fasthmm.hmmlearn.alias()
    spec = importlib.util.spec_from_file_location("hmmlearn.tests", folder / "__init__.py")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

    os.environ.setdefault("HMMLEARN_SEED", "0")
    # The KL tests are of hmmlearn's private helpers.
    files = [str(path) for path in sorted(folder.glob("test_*.py")) if "test_kl" not in path.name]
    options = ["-q", "--tb=line", "-c", os.devnull, f"--rootdir={folder}", "-p", "no:cacheprovider"]
    tally = Tally()
    pytest.main([*options, *arguments, *files], plugins=[tally])
    unexplained = sorted(tally.failed - EXPLAINED)
    print(
        f"{tally.passed} of {PASS_ON_HMMLEARN} pass. Unexplained failures: {unexplained or 'none'}"
    )
    return bool(unexplained) or (not arguments and tally.passed < PASS_ON_HMMLEARN - len(EXPLAINED))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
