"""Learn a part-of-speech tagger from labelled sentences, and test it on every tenth one.

python examples/tagging.py [sentences.tsv]
"""

import argparse
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import reading

import fasthmm as fh

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument(
    "file",
    nargs="?",
    type=Path,
    help="a word, a tab and a tag on each line; a blank line after a sentence (default: simulated)",
)
file = parser.parse_args().file


def read(path):
    sentences = [[]]
    for number, line in reading.lines(path):
        cells = [cell.strip() for cell in unicodedata.normalize("NFC", line).strip().split("\t")]
        if not any(cells):
            sentences.append([])
        elif len(cells) == 2:
            sentences[-1].append(tuple(cells))
        else:
            reading.stop(path, f"expected a word, a tab and a tag, not {line[:60]!r}", number)
    sentences = [sentence for sentence in sentences if sentence]
    if len(sentences) < 10:
        reading.stop(path, "at least 10 sentences are needed, with a blank line after each")
    return sentences


def simulate():
    """A language in which only its place tells whether a word is a noun or a verb."""
    tags, words = ["DET", "NOUN", "VERB"], ["the", "a", "dog", "duck", "saw", "walks", "hears"]
    uses = np.array([[2, 1, 0, 0, 0, 0, 0], [0, 0, 2, 2, 1, 1, 0], [0, 0, 1, 1, 2, 2, 1]])
    emission = fh.Categorical(uses / uses.sum(axis=1, keepdims=True))
    grammar = fh.HMM([1, 0, 0], [[0, 1, 0], [0, 0.1, 0.5], [0.7, 0, 0]], emission, [0, 0.4, 0.3])
    drawn = zip(*grammar.sample([None] * 1000, seed=0))
    return [[(words[w], tags[t]) for w, t in zip(*pair)] for pair in drawn]


sentences = read(file) if file else simulate()
test, train = sentences[::10], [s for n, s in enumerate(sentences) if n % 10]

# Words seen once share symbol 0, which so learns how words that were never seen behave.
counts = Counter(word for sentence in train for word, _ in sentence)
symbols = {word: n for n, word in enumerate((w for w in counts if counts[w] > 1), 1)}
tags = sorted({tag for sentence in train for _, tag in sentence})


def encode(sentences):
    return [np.array([symbols.get(word, 0) for word, _ in sentence]) for sentence in sentences]


labels = [np.array([tags.index(tag) for _, tag in sentence]) for sentence in train]
options = {"labels": labels, "end": True, "pseudocount": 0.01, "n_symbols": len(symbols) + 1}
model = fh.fit(encode(train), len(tags), fh.Categorical, **options).model

guessed = np.array(tags)[np.concatenate(model.viterbi(encode(test)).path)]
right = guessed == [tag for sentence in test for _, tag in sentence]
print(f"Learned {len(tags)} tags and {len(symbols):,} words from {len(train):,} sentences.")
print(f"Accuracy: {right.mean():.1%} of {len(right):,} test words\n")

print("The three best taggings of:", *(word for word, _ in test[0]))
x = encode(test)[0]
for path, log_prob in zip(*model.best_paths(x, 3)):
    if log_prob > -np.inf:
        print(f"  {np.exp(log_prob - model.log_likelihood(x)):7.2%}", *(tags[t] for t in path))
