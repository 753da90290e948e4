"""Segment a genome into GC-rich and AT-rich regions, and print them in BED format.

python examples/genome.py [genome.fasta]
"""

import argparse
import gzip
import re
import sys
from pathlib import Path

import numpy as np

import fasthmm as fh

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument(
    "file",
    nargs="?",
    type=Path,
    help="FASTA file, which may be compressed as .gz (default: simulated)",
)
file = parser.parse_args().file

SYMBOLS = np.full(256, np.nan, np.float32)  # N and other ambiguity codes are missing values.
SYMBOLS[list(b"ACGTU")] = 0, 1, 2, 3, 3


def read(path):
    names, records = [], []
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as fasta:
        lines = list(fasta)
    for number, line in enumerate(lines, 1):
        bases = "".join(line.split()).upper()
        if bases.startswith(">"):
            names.append((line.strip()[1:].split() or ["unnamed"])[0])
            records.append([])
        elif bases and not records:
            raise ValueError(f"line {number}: a FASTA file must begin with a line such as >name")
        elif stray := re.search("[^ACGTUNRYSWKMBDHV]", bases):
            raise ValueError(f"line {number}: {stray[0]!r} is not a nucleotide")
        elif bases:
            records[-1].append(bases)
    records = [SYMBOLS[np.frombuffer("".join(parts).encode(), np.uint8)] for parts in records]
    if sum(np.count_nonzero(record >= 0) for record in records) < 1000:
        raise ValueError("the file must contain at least 1,000 unambiguous bases")
    return names, records


def simulate():
    probs = [[(1 - gc) / 2, gc / 2, gc / 2, (1 - gc) / 2] for gc in (0.35, 0.6)]
    truth = fh.HMM([0.5, 0.5], [[0.9999, 0.0001], [0.0001, 0.9999]], fh.Categorical(probs))
    return ["simulated"], truth.sample([100_000], seed=0).observations


try:
    names, records = read(file) if file else simulate()
except (OSError, EOFError, ValueError) as error:
    sys.exit(f"{file}: {error}")

fit = fh.fit(records, 2, fh.Categorical, n_symbols=4, start="free", seed=0)
gc_shares = fit.model.emission.probs[:, 1:3].sum(axis=1)
labels = ["AT-rich", "GC-rich"] if gc_shares[0] < gc_shares[1] else ["GC-rich", "AT-rich"]
for label, share in sorted(zip(labels, gc_shares)):
    print(f"# {label}: {share:.1%} G and C")

# As in BED, positions count from 0 and the end of a segment is exclusive.
for record, state, begin, end in fit.model.segments(records):
    print(names[record], begin, end, labels[state], sep="\t")
