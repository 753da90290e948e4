"""Whole fitting problems: real ones from ../shared/data, and simulated ones."""

import io
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

import fasthmm as fh
from tests.fitting.test_search import simulated
from tests.support import genome, moby_dick, shared_text


class Problem(NamedTuple):
    load: Callable[[], object]
    n_states: int
    family: type
    options: dict = {}


def table(name, **options):
    return pd.read_csv(io.StringIO(shared_text(name)), **options)


def column(name, heading):
    return lambda: table(name)[heading].to_numpy()


@cache
def returns():
    return 100 * np.diff(np.log(table("sp500/sp500.csv")["close"].to_numpy()))


@cache
def chromatin():
    names = (f"chromhmm/{cell}_chr11_binary.txt.gz" for cell in ("GM12878", "K562"))
    return np.stack([table(name, sep="\t", skiprows=1).to_numpy(np.uint8) for name in names])


@cache
def e_coli():
    return genome("ecoli536_NC_008253.fasta.gz")


def recordings(name):
    return [rows.to_numpy()[:, 2:] for _, rows in table(name).groupby("seq")]


REAL = {
    "earthquakes, K=3": Problem(column("earthquakes/earthquakes.csv", "count"), 3, fh.Poisson),
    "geyser, K=3": Problem(column("geyser/geyser.csv", "waiting"), 3, fh.Gaussian),
    "response times, K=2": Problem(column("speed/speed.csv", "rt"), 2, fh.Gaussian),
    "S&P 500, K=3": Problem(returns, 3, fh.Gaussian),
    "S&P 500, K=5": Problem(returns, 5, fh.Gaussian),
    "lambda phage, K=2": Problem(lambda: genome("lambda_NC_001416.fasta"), 2, fh.Categorical),
    "English, K=2": Problem(lambda: moby_dick()[:60_000], 2, fh.Categorical),
    "English, K=8": Problem(lambda: moby_dick()[:60_000], 8, fh.Categorical),
    "vowels, K=6, full": Problem(
        lambda: recordings("japanese_vowels/train.csv.gz"), 6, fh.Gaussian, {"covariance": "full"}
    ),
    "digits, K=16": Problem(lambda: recordings("spoken_digits/mfcc.csv.gz"), 16, fh.Gaussian),
    "chromatin, K=10": Problem(lambda: chromatin()[0, :100_000], 10, fh.Bernoulli),
    "E. coli, 200,000 bases, K=4": Problem(lambda: e_coli()[:200_000], 4, fh.Categorical),
}
LARGE = {
    "chromatin, both cell types, K=15": Problem(chromatin, 15, fh.Bernoulli),
    "E. coli, K=4": Problem(e_coli, 4, fh.Categorical),
    "E. coli, K=6": Problem(e_coli, 6, fh.Categorical),
}
SIMULATED = {
    f"simulated {family.__name__}, K={3 + seed % 3}": Problem(
        lambda family=family, seed=seed: simulated(family, seed)[1], 3 + seed % 3, family
    )
    for family, seed in [(fh.Gaussian, 101), (fh.Poisson, 102), (fh.Categorical, 104)]
}
