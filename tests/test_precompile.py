"""Precompiling, on a small part: the whole takes minutes."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import pytest

from fasthmm.kernels.machine.compiler import sources
from fasthmm.kernels.machine.compiler.kernel import KERNELS
from fasthmm.kernels.machine.jit import Callback, Entry
from fasthmm.precompile import every_kernel
from tests.support import ROOT, run_python

CALL = "print(fh.HMM([1], [[1]]).log_likelihood([[-2.0]]))"
FILL = """
import sys
from fasthmm import precompile
names = sys.argv[1:]
precompile.fill_cache(p for p in set(precompile.every_kernel()) if p[0].key(p[1]) in names)
"""


@pytest.fixture(scope="module")
def listed():
    return dict.fromkeys(every_kernel())


def test_no_kernel_is_left_out(listed):
    ours = {kernel for kernel in KERNELS.values() if kernel.name[0] in sources.FILES}
    assert not {kernel.name for kernel in ours - {kernel for kernel, _ in listed}}


def test_no_two_kernels_share_a_key(listed):
    """Kernels are known by module and name, and variants by their repr."""
    for module in sources.FILES:
        for kernel in vars(sys.modules[module]).values():
            assert not isinstance(kernel, Callback | Entry) or KERNELS[kernel.name] is kernel
    [(_, count)] = Counter((kernel.name, repr(variant)) for kernel, variant in listed).most_common(
        1
    )
    assert count == 1


def test_a_precompiled_cache_is_used_where_nothing_can_be_written(tmp_path):
    report = "print(*(k.key(v) for k in kernel.KERNELS.values() for v in k.loaded))"
    imports = "import fasthmm as fh; from fasthmm.kernels.machine.compiler import kernel, pipeline"
    _, *needed = run_python("-c", f"{imports}; {CALL}; {report}").split()

    image = {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull, "NUMBA_CACHE_DIR": str(tmp_path)}
    run_python("-c", FILL, *needed, **image)

    # Permissions do not bind root, so also refuse every write and any compiling.
    for folder, _, _ in os.walk(tmp_path):
        os.chmod(folder, 0o555)
    script = f"{imports}; pipeline.build = kernel.cache.save = kernel.cache.is_writable = None"
    try:
        assert run_python("-c", f"{script}; {CALL}", **image).split() == ["-2.0"]
    finally:
        for folder, _, _ in os.walk(tmp_path):
            os.chmod(folder, 0o755)


@pytest.mark.skipif(os.name != "posix", reason="needs a path where no folder can be made")
def test_the_command_says_when_it_has_nowhere_to_write():
    done = subprocess.run(
        [sys.executable, "-m", "fasthmm.precompile"],
        cwd=ROOT,
        env={**os.environ, "NUMBA_CACHE_DIR": os.devnull},
        capture_output=True,
        text=True,
    )
    assert done.returncode and "Set NUMBA_CACHE_DIR" in done.stderr


def test_the_help_names_the_cache_and_compiles_nothing(tmp_path):
    text = run_python("-m", "fasthmm.precompile", "--help", NUMBA_CACHE_DIR=str(tmp_path))
    assert text.startswith("usage") and "NUMBA_CACHE_DIR" in text
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_the_workers_end_with_the_command(tmp_path, name):
    with subprocess.Popen(
        [sys.executable, "-m", "fasthmm.precompile"],
        cwd=ROOT,
        env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_NUM_THREADS": "1"},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as command:
        try:
            while command.poll() is None and not list(tmp_path.glob("fasthmm/*_*")):
                time.sleep(0.1)
            command.send_signal(getattr(signal, name))
            # Each worker holds the pipe open, so this returns only once all of them have ended.
            _, messages = command.communicate(timeout=120)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(command.pid, signal.SIGKILL)
    assert command.returncode == {"SIGTERM": 143, "SIGKILL": -9}[name]
    assert "Traceback" not in messages
