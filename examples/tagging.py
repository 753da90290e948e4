"""Train a part-of-speech tagger on labelled sentences, holding out every tenth for testing.

python examples/tagging.py [sentences.tsv]
"""

import argparse
import csv
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fasthmm as fh

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument(
    "file",
    nargs="?",
    type=Path,
    help="text file with a word, a tab and a tag on each line, and a blank line after each "
    "sentence (default: simulated)",
)
file = parser.parse_args().file


def read(path):
    """Return a table with the columns sentence, word and tag."""
    as_written = {"quoting": csv.QUOTE_NONE, "na_filter": False, "skip_blank_lines": False}
    names = ["word", "tag", "more"]
    table = pd.read_csv(path, sep="\t", names=names, index_col=False, dtype=str, **as_written)
    table = table.apply(lambda column: column.str.strip().str.normalize("NFC"))
    is_blank = table.word == ""
    is_wrong = (is_blank != (table.tag == "")) | (table.more != "")
    if is_wrong.any():
        raise ValueError(f"line {is_wrong.idxmax() + 1}: expected a word, a tab and a tag")
    table = table.assign(sentence=is_blank.cumsum())[~is_blank]
    if table.sentence.nunique() < 10:
        raise ValueError("the file must contain at least 10 sentences, separated by blank lines")
    return table


def simulate():
    """Return sentences in which only the context shows whether a word is a noun or a verb."""
    tags, words = ["DET", "NOUN", "VERB"], ["the", "a", "dog", "duck", "saw", "walks", "hears"]
    uses = np.array([[2, 1, 0, 0, 0, 0, 0], [0, 0, 2, 2, 1, 1, 0], [0, 0, 1, 1, 2, 2, 1]])
    emission = fh.Categorical(uses / uses.sum(axis=1, keepdims=True), symbols=words)
    grammar = fh.HMM([1, 0, 0], [[0, 1, 0], [0, 0.1, 0.5], [0.7, 0, 0]], emission, [0, 0.4, 0.3])
    text, states = grammar.sample([None] * 1000, seed=0)
    table = pd.DataFrame(
        {"word": np.concatenate(text), "tag": np.take(tags, np.concatenate(states))}
    )
    return table.assign(sentence=np.repeat(range(1000), [len(sentence) for sentence in text]))


try:
    table = read(file) if file else simulate()
except (OSError, ValueError) as error:
    sys.exit(f"{file}: {error}")
is_test = table.groupby("sentence").ngroup() % 10 == 0

# Words that occur only once in training share one symbol. The model also uses that symbol for
# words that do not occur in training.
counts = table.word[~is_test].value_counts()
words = sorted(counts.index[counts > 1])
table["symbol"] = table.word.where(table.word.isin(words), " rare")
train, test = table[~is_test], table[is_test]

data = fh.Sequences.from_table(train, "symbol", by="sentence")
options = {"labels": train.tag, "end": True, "pseudocount": 0.01, "symbols": [*words, " rare"]}
model = fh.fit(data, train.tag.nunique(), fh.Categorical, **options).model
tags = np.array(model.names)

guessed = tags[model.viterbi(fh.Sequences.from_table(test, "symbol", by="sentence")).path]
print(f"Learned {len(tags)} tags and {len(words):,} words from {len(data.ids):,} sentences.")
print(f"Accuracy: {np.mean(guessed == test.tag):.1%} of {len(test):,} test words\n")

first = test[test.sentence == test.sentence.iloc[0]]
print("The three most probable tag sequences for:", *first.word)
for path, log_prob in zip(*model.best_paths(first.symbol, 3)):
    if log_prob > -np.inf:
        print(f"  {np.exp(log_prob - model.log_likelihood(first.symbol)):7.2%}", *tags[path])
