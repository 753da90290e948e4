"""Learn a model of each word from utterances of several words, with no times of the words given.

python examples/transcripts.py [mfcc.csv.gz]

The file is that of the spoken digits, with the columns seq, digit and the features. Its recordings
are joined into utterances. Each utterance gets a graph through the states of its words.
"""

import sys

import numpy as np
import pandas as pd

import fasthmm as fh

N_WORDS, STATES_A_WORD, WORDS_AN_UTTERANCE = 10, 5, 4
N_STATES = N_WORDS * STATES_A_WORD
rng = np.random.default_rng(0)


def read(path):
    table = pd.read_csv(path)
    recordings = table.groupby(["seq", "digit"], sort=False)
    return [
        (word, rows.drop(columns=["seq", "digit"]).to_numpy()) for (_, word), rows in recordings
    ]


def simulate():
    means = rng.normal(size=(N_WORDS, STATES_A_WORD, 6))
    words = rng.integers(N_WORDS, size=1000)
    frames = [means[word].repeat(rng.integers(1, 7, STATES_A_WORD), axis=0) for word in words]
    return [(word, rng.normal(own)) for word, own in zip(words, frames)]


def graphs_of(transcripts):
    states = np.arange(N_STATES).reshape(N_WORDS, STATES_A_WORD)
    return fh.scores.Graphs.from_labels([states[list(words)].ravel() for words in transcripts])


def padded_scores(emission, sequences):
    """The log-density of each frame in each state, (N, T, C), and a mask of the real frames."""
    lengths = np.array([len(frames) for frames in sequences])
    is_frame = np.arange(lengths.max()) < lengths[:, None]
    table = np.zeros((*is_frame.shape, N_STATES))
    table[is_frame] = emission.log_density(np.concatenate(sequences))
    return table, is_frame


recordings = read(sys.argv[1]) if sys.argv[1:] else simulate()
train, test = recordings[len(recordings) // 5 :], recordings[: len(recordings) // 5]
groups = [train[at : at + WORDS_AN_UTTERANCE] for at in range(0, len(train), WORDS_AN_UTTERANCE)]
graphs = graphs_of([[word for word, _ in group] for group in groups])
utterances = [np.concatenate([frames for _, frames in group]) for group in groups]

# All states begin alike, so the first posteriors spread each word evenly over its utterance.
frames = np.concatenate(utterances)
emission = fh.Gaussian(
    np.tile(frames.mean(0), (N_STATES, 1)), np.tile(frames.var(0), (N_STATES, 1))
)
for _ in range(15):
    table, is_frame = padded_scores(emission, utterances)
    gamma = graphs.posteriors(table, is_frame.sum(1))
    emission = emission.update(emission.statistics(frames, gamma[is_frame]))

words, sequences = zip(*test)
table, is_frame = padded_scores(emission, sequences)
candidates = (graphs_of([[word]] * len(test)) for word in range(N_WORDS))
totals = [own.log_likelihood(table, is_frame.sum(1)) for own in candidates]
print(f"Accuracy: {np.mean(np.argmax(totals, axis=0) == words):.1%} of {len(test)} single words")
