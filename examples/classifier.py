"""Classify sequences, such as spoken words or gestures, with a left-right model for each class.

python examples/classifier.py [frames.csv] [--label label] [--states 4]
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
    help="CSV file with one row per frame in time order, and the columns seq, label and the "
    "features (default: simulated)",
)
parser.add_argument("--label", default="label", type=str.lower, help="the column of class labels")
parser.add_argument("--states", default=4, type=int, help="the number of states in each model")
options = parser.parse_args()


def read(path, column):
    """Return a dict from each class label to its sequences."""
    table = pd.read_csv(path, sep=None, engine="python", dtype=str, encoding="utf-8-sig")
    table = table.filter(regex="^(?!Unnamed: )")  # A column without a name is a saved row index.
    table = table.rename(columns=lambda name: name.strip().lower()).dropna(how="all")
    table = table.dropna(axis="columns", how="all")
    features = sorted(set(table) - {"seq", column})
    if not features or len(features) + 2 != len(table.columns):
        raise ValueError(f"the file must have the columns seq, {column} and at least one feature")
    if table[["seq", column]].isna().any(axis=None):
        raise ValueError(f"every row must have a value in the columns seq and {column}")
    try:
        frames = table[features].apply(pd.to_numeric)
    except ValueError as error:
        advice = "Write numbers like 1234.5, and delete any column that is not a feature"
        raise ValueError(f"{error}. {advice}") from None
    ids = [table[column].str.strip(), table["seq"].str.strip()]
    for name, changes in frames.groupby(ids).diff().items():
        if set(changes.dropna()) == {1}:
            raise ValueError(f"the column {name} numbers the rows and is not a feature. Delete it")

    classes = {}
    for (label, _), sequence in frames.groupby(ids, sort=False):
        classes.setdefault(label, []).append(sequence.to_numpy())
    for label, members in classes.items():
        if len(members) < 4:
            raise ValueError(f"each class needs 4 sequences, but {label!r} has {len(members)}")
    if len(classes) < 2:
        raise ValueError(f"the column {column} must contain at least two classes")
    print("Features:", *features)
    return classes


def simulate():
    """Return pen strokes of three letters, which visit the same corners in different orders."""
    corners, classes = np.array([[0, 0], [0, 2], [2, 2], [2, 0]]), {}
    orders = {"N": [0, 1, 3, 2], "U": [1, 0, 3, 2], "Z": [1, 2, 0, 3]}
    transitions = 0.8 * np.eye(4) + 0.2 * np.eye(4, k=1)
    for seed, (label, order) in enumerate(orders.items()):
        emission = fh.Gaussian(corners[order], np.full((4, 2), 0.5))
        stroke = fh.HMM([1, 0, 0, 0], transitions, emission, end=[0, 0, 0, 0.2])
        classes[label] = stroke.sample([None] * 200, seed).observations
    return classes


try:
    classes = read(options.file, options.label) if options.file else simulate()
except (OSError, ValueError, csv.Error) as error:
    sys.exit(f"{options.file}: {error}")

labels = sorted(classes)
test = [x for label in labels for x in classes[label][::4]]
truth = np.array([label for label in labels for _ in classes[label][::4]])

scores = []
for label in labels:
    train = [x for n, x in enumerate(classes[label]) if n % 4]
    model = fh.fit(train, options.states, fh.Gaussian, left_right=True, tol=1e-5, seed=0).model
    log_prior = np.log(len(train))  # The prior of a class is proportional to its size.
    scores.append(model.log_likelihood(test) + log_prior)

is_right = np.array(labels)[np.argmax(scores, axis=0)] == truth
for label in labels:
    print(f"{label}: {is_right[truth == label].sum()} of {np.sum(truth == label)} correct")
print(f"Accuracy: {is_right.mean():.1%} of {len(test)} test sequences")
