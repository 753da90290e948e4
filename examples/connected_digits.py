"""Train word models from transcripts, recognise connected speech, and align it with a transcript.

python examples/connected_digits.py [frames.csv] [--states 5]

The script joins recordings of single digits into utterances. Training is given the digits of each
utterance, but not the frames at which they begin. Each digit has a left-right model of k states.
"""

import argparse
import csv
import difflib
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import fasthmm as fh

UTTERANCE_LENGTH = 5  # words

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument(
    "file",
    nargs="?",
    type=Path,
    help="CSV file of single spoken digits, with one row per frame in time order, and the columns "
    "seq, digit and the features (default: simulated)",
)
parser.add_argument("--states", default=5, type=int, choices=range(2, 21), metavar="2..20")
options = parser.parse_args()
k, rng = options.states, np.random.default_rng(0)


def read(path):
    """Return a dict from each digit to its recordings."""
    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig")
    table = table.filter(regex="^(?!Unnamed: )")  # A column without a name is a saved row index.
    table = table.replace(r"^\s+|\s+$", "", regex=True).replace("", np.nan)  # Strip the cells.
    table = table.rename(columns=lambda name: name.strip().lower()).dropna(how="all")
    table = table.dropna(axis="columns", how="all").convert_dtypes()
    if not {"seq", "digit"} < set(table):
        raise ValueError("the file must have the columns seq, digit and at least one feature")
    if table[["seq", "digit"]].isna().any(axis=None):
        raise ValueError("every row must have a value in the columns seq and digit")
    try:
        groups = table.set_index(["digit", "seq"]).astype(float).groupby(["digit", "seq"])
    except ValueError as error:
        advice = "Write numbers like 1234.5, and delete any column that is not a feature"
        raise ValueError(f"{error}. {advice}") from None
    for name, changes in groups.diff().items():
        if set(changes.dropna()) == {1}:
            raise ValueError(f"the column {name} numbers the rows and is not a feature. Delete it")

    recordings = {}
    for (digit, _), frames in groups:
        if len(frames) >= k:  # A word spends at least one frame in each of its states.
            recordings.setdefault(digit, []).append(frames.to_numpy())
    if not recordings or min(map(len, recordings.values())) < 4:
        raise ValueError(f"each digit must have at least 4 recordings of {k} frames or more")
    return recordings


def simulate():
    """Return recordings in which each digit is a sequence of k sounds."""
    transitions, end = 0.7 * np.eye(k) + 0.3 * np.eye(k, k=1), 0.3 * np.eye(k)[-1]
    sounds = [fh.Gaussian(rng.normal(size=(k, 6)), np.full((k, 6), 0.5)) for _ in range(10)]
    words = [fh.HMM(np.eye(k)[0], transitions, emission, end) for emission in sounds]
    return {n: word.sample([None] * 100, rng).observations for n, word in enumerate(words)}


def utterances(words):
    """Shuffle and join (word, frames) pairs. Return the transcripts, frames and word boundaries."""
    words = [words[n] for n in rng.permutation(len(words))]
    for at in range(0, len(words), UTTERANCE_LENGTH):
        transcript, parts = zip(*words[at : at + UTTERANCE_LENGTH])
        yield list(transcript), np.vstack(parts), np.cumsum([len(part) for part in parts])[:-1]


def padded_scores(emission, sequences):
    """Return the (N, T, C) log-densities of the frames, and a mask that excludes the padding."""
    lengths = np.array([len(frames) for frames in sequences])
    is_frame = np.arange(lengths.max()) < lengths[:, None]
    scores = np.zeros((*is_frame.shape, emission.n_states))
    scores[is_frame] = emission.log_density(np.vstack(sequences))
    return scores, is_frame


def graphs_of(transcripts):
    """Return a graph for each transcript, which passes through the states of its words in order."""
    return fh.scores.Graphs.from_labels([states[words].ravel() for words in transcripts])


def recogniser(emission, leaving):
    """Return one sparse HMM in which any word can follow any other, or end the utterance."""
    is_first, is_last = states.ravel() % k == 0, states.ravel() % k == k - 1
    start, finishing = is_first / len(states), leaving * is_last
    within = sparse.diags([1 - leaving, (leaving - finishing)[:-1]], [0, 1])
    between = sparse.csr_array(finishing[:, None]) @ sparse.csr_array(start[None])
    stopping = 1 / UTTERANCE_LENGTH
    return fh.HMM(start, within + (1 - stopping) * between, emission, end=stopping * finishing)


def word_beginnings(path):
    return np.flatnonzero((path % k == 0) & (np.diff(path, prepend=-1) != 0))


try:
    recordings = read(options.file) if options.file else simulate()
except (OSError, ValueError, csv.Error) as error:
    sys.exit(f"{options.file}: {error}")

digits, train, test = np.array(list(recordings)), [], []
states = np.arange(len(digits) * k).reshape(-1, k)  # Row n contains the states of word n.
for word, examples in enumerate(recordings.values()):
    for n, frames in enumerate(examples):
        (train if n % 4 else test).append((word, frames))

# Training has a flat start: every state begins with the mean and variance of all the frames.
transcripts, sequences, _ = zip(*utterances(train))
graphs, frames, shape = graphs_of(transcripts), np.vstack(sequences), (states.size, 1)
emission = fh.Gaussian(np.tile(np.nanmean(frames, 0), shape), np.tile(np.nanvar(frames, 0), shape))
for _ in range(15):
    scores, is_frame = padded_scores(emission, sequences)
    posteriors = graphs.posteriors(scores, is_frame.sum(1))[is_frame]
    emission = emission.update(emission.statistics(frames, posteriors))
# Each occurrence of a word leaves each of its states exactly once.
leaving = np.minimum(np.bincount(np.concatenate(transcripts)).repeat(k) / posteriors.sum(0), 1)

# Recognition decodes the test utterances without their transcripts.
transcripts, sequences, boundaries = zip(*utterances(test))
n_errors = 0
for spoken, path in zip(transcripts, recogniser(emission, leaving).viterbi(list(sequences)).path):
    recognised = path[word_beginnings(path)] // k
    edits = difflib.SequenceMatcher(None, spoken, recognised.tolist()).get_opcodes()
    n_errors += sum(max(b - a, d - c) for kind, a, b, c, d in edits if kind != "equal")
print("Spoken:", *digits[spoken], "Recognised:", *digits[recognised])
print(f"Word error rate: {n_errors / len(test):.1%} of {len(test)} words")

# Forced alignment finds the frame at which each word of a known transcript begins.
scores, is_frame = padded_scores(emission, sequences)
paths, _ = graphs_of(transcripts).viterbi(scores, is_frame.sum(1))
aligned = [word_beginnings(path[mask])[1:] for path, mask in zip(paths, is_frame)]
print("True word boundaries:", *boundaries[0], "Aligned:", *aligned[0])
errors = abs(np.concatenate(aligned) - np.concatenate(boundaries))
print(f"Boundaries within 2 frames of the truth: {np.mean(errors <= 2):.1%}")
