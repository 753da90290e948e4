"""Helpers that several test files share."""

import copy
import functools
import gzip
import hashlib
import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fasthmm as fh
from tests import oracle

ROOT = Path(__file__).resolve().parent.parent
PER_STEP = ["posteriors", "pair_posteriors", "filter", "log_alpha", "log_beta"]
METHODS = ["log_likelihood", "viterbi", *PER_STEP, "statistics"]


def memoised(function):
    """Cache a reference computation by the values of its arguments, which may be arrays.

    A test that runs on every route then computes its expected results once. Each call returns a
    copy. Do not use this on a call that the route should affect: only the first route would run it.
    """
    results = {}

    @functools.wraps(function)
    def cached(*arguments):
        key = hashlib.sha256(pickle.dumps(arguments)).digest()
        if key not in results:
            results[key] = function(*arguments)
        return copy.deepcopy(results[key])

    return cached


solve_once = memoised(oracle.solve)


def shared_data(name):
    """The path of a real data set, which is kept outside the project. Skips if it is absent."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the data set ../shared/data/{name} is absent")
    return path


def shared_text(name):
    path = shared_data(name)
    return (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).decode()


def shared_json(name):
    return json.loads(shared_text(name))


def encoded(text, alphabet):
    table = bytes.maketrans(alphabet.encode(), bytes(range(len(alphabet))))
    return np.frombuffer(text.encode().translate(table), np.uint8)


def genome(name):
    """A one-record FASTA file as symbols, with A, C, G, T as 0 to 3."""
    return encoded("".join(shared_text(f"genomes/{name}").splitlines()[1:]), "ACGT")


def moby_dick():
    """The novel as symbols, with a to z as 0 to 25 and a space as 26."""
    words = re.findall("[a-z]+", shared_text("english_text/moby_dick.txt.gz").lower())
    return encoded(" ".join(words), "abcdefghijklmnopqrstuvwxyz ")


def reference_model(entry):
    """The categorical model in an entry of a data set's reference file."""
    return fh.HMM(entry["start"], entry["trans"], fh.Categorical(entry["emit"]))


def random_model(n_states, n_symbols, seed=0):
    rng = np.random.default_rng(seed)
    start, *transitions = rng.dirichlet(np.ones(n_states), n_states + 1)
    return fh.HMM(start, transitions, fh.Categorical(rng.dirichlet(np.ones(n_symbols), n_states)))


def frames_of(model, sequence):
    """The log-likelihood table of a categorical or a precomputed sequence."""
    if model.emission is None:
        return np.asarray(sequence, float)
    return oracle.categorical_frames(model.emission.probs, sequence)


def assert_logs(actual, expected):
    """The guarantee on logarithms of probabilities. Infinities must match exactly."""
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-11, equal_nan=False)


def assert_probabilities(actual, expected):
    """The guarantee on posteriors and expected counts."""
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-8, atol=1e-8, equal_nan=False)


def assert_tables_match(model, batch, expected, **options):
    """Check the methods in PER_STEP against an `oracle.Answer` with one entry for each sequence."""
    for method, tables, check in [
        (model.posteriors, expected.gamma, assert_probabilities),
        (model.pair_posteriors, expected.xi, assert_probabilities),
        (model.filter, expected.filter, assert_probabilities),
        (model.log_alpha, expected.log_alpha, assert_logs),
        (model.log_beta, expected.log_beta, assert_logs),
    ]:
        results = method(batch, **options)
        assert [len(result) for result in results] == [len(table) for table in tables]
        check(np.concatenate(results), np.concatenate(tables))


def assert_matches_oracle(model, batch, frames=None, answers=None):
    """Check every inference method on a batch of possible sequences.

    `frames` are their log-likelihood tables, for any family but the categorical.
    """
    chain = model.start, model.transitions
    frames = frames or [frames_of(model, sequence) for sequence in batch]
    answers = answers or [solve_once(*chain, table) for table in frames]
    expected = oracle.Answer(*zip(*answers))

    assert_logs(model.log_likelihood(batch), expected.log_likelihood)
    paths, log_probs = model.viterbi(batch)
    assert_logs(log_probs, expected.viterbi_score)
    assert_logs([oracle.path_score(*chain, *pair) for pair in zip(frames, paths)], log_probs)
    assert_tables_match(model, batch, expected)

    totals = [oracle.log_sum(alpha, axis=1) for alpha in expected.log_alpha]
    differences = np.concatenate([np.diff(own, prepend=0) for own in totals])
    rounding = 1e-11 + 1e-15 * abs(np.concatenate(totals)).max(initial=0)  # the oracle's own
    assert_allclose(np.concatenate(model.step_log_likelihoods(batch)), differences, 1e-10, rounding)

    statistics = model.statistics(batch)
    assert_logs(statistics.log_likelihood, sum(expected.log_likelihood))
    assert_probabilities(statistics.start, sum(gamma[:1].sum(axis=0) for gamma in expected.gamma))
    assert_probabilities(statistics.transitions, sum(xi.sum(axis=0) for xi in expected.xi))


def run_python(*arguments, cwd=ROOT, **environment):
    """Run a fresh interpreter that can import from `cwd`, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(cwd), **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
