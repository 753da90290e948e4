"""Fit two hidden states to unlabelled English text, and show that one state emits the vowels.

python examples/vowels.py [text file]
"""

import argparse
import re
import time
import unicodedata
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import fasthmm as fh

ALPHABET = "abcdefghijklmnopqrstuvwxyz_"  # The underscore represents a space.

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument(
    "file", nargs="?", type=Path, help="UTF-8 text file (default: Python's help text)"
)
file = parser.parse_args().file
try:
    text = file.read_text(encoding="utf-8") if file else " ".join(topics.values())
except (OSError, UnicodeError) as error:
    parser.error(f"cannot read {file} as UTF-8 text: {error}")

text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))  # Remove accents.
letters = "_".join(re.findall("[a-z]+", text.lower()))
x = np.array([ALPHABET.index(letter) for letter in letters])
if len(x) < 1000:
    parser.error(f"{file} has {len(x)} English letters and spaces; at least 1,000 are needed")

print("Loading the kernels (the first run compiles them) ...", flush=True)
began = time.perf_counter()
fh.fit(x, 2, fh.Categorical, restarts=1, max_iter=1, tol=None).model.viterbi(x)
print(f"Ready after {time.perf_counter() - began:.1f} s.\n")

began = time.perf_counter()
fit = fh.fit(x, 2, fh.Categorical, seed=0, n_symbols=len(ALPHABET))
print(
    f"Learned two states from {len(x):,} letters and spaces in {time.perf_counter() - began:.2f} s."
)
print(f"Log-likelihood: {fit.log_likelihood:,.1f}\n")

probs = fit.model.emission.probs
vowel_state = probs[:, ALPHABET.index("e")].argmax()
is_vowel = probs[vowel_state] > probs[1 - vowel_state]
print("Vowel state:", *(letter for letter, vowel in zip(ALPHABET, is_vowel) if vowel))
print("Other state:", *(letter for letter, vowel in zip(ALPHABET, is_vowel) if not vowel))

path = fit.model.viterbi(x).path
print("\nThe Viterbi path, in which ^ marks the vowel state:")
print(letters[:76].replace("_", " "))
print("".join("^" if state == vowel_state else " " for state in path[:76]))
