"""Fit a movement model to animal tracks, with confidence intervals and pseudo-residuals.

python examples/tracks.py [tracks.csv] [--plot residuals.png]

Step lengths have a gamma distribution, and turning angles have a von Mises distribution. The
transition probabilities depend on the distance to water.
"""

import argparse
import csv
import sys

import numpy as np
import pandas as pd

import fasthmm as fh

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument(
    "file",
    nargs="?",
    help="CSV file with the columns ID, step_km, angle (in radians) and dist_water, and its rows "
    "in time order (default: simulated)",
)
parser.add_argument("--plot", help="the image file to write (requires matplotlib)")
options = parser.parse_args()


def read(path):
    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig")
    table = table.replace(r"^\s+|\s+$", "", regex=True).replace("", np.nan)  # Strip the cells.
    table = table.rename(columns=str.strip).dropna(how="all")
    for name, column in table.filter(["step_km", "angle", "dist_water"]).items():
        try:
            table[name] = pd.to_numeric(column)
        except ValueError as error:
            raise ValueError(f"{error} of the column {name}. Write numbers like 1234.5") from None
    if "angle" in table and (largest := table["angle"].abs().max()) > 2 * np.pi:
        raise ValueError(f"an angle has the size {largest:g}. Convert the angles to radians")
    return table


def simulate():
    water = 1000 + 800 * np.sin(np.arange(2000) / 9)
    transitions = fh.Logistic([[[0, 0], [-1.5, -0.0006]], [[-2, 0.001], [0, 0]]])
    steps, turns = fh.Gamma([0.4, 3], [0.4, 3]), fh.VonMises([3, 0], [0.6, 1])
    model = fh.HMM([0.5, 0.5], transitions, fh.Independent(steps, turns))
    step_km, angle = np.concatenate(model.sample([500] * 4, seed=0, covariates=water)[0]).T
    ids = np.repeat(["a", "b", "c", "d"], 500)
    return pd.DataFrame({"ID": ids, "step_km": step_km, "angle": angle, "dist_water": water})


try:
    table = read(options.file) if options.file else simulate()
    data = fh.Sequences.from_table(table, ["step_km", "angle"], by="ID", covariates=["dist_water"])
    fit = fh.fit(data, 2, [fh.Gamma, fh.VonMises], seed=0)
except (OSError, TypeError, ValueError, csv.Error) as error:
    sys.exit(f"{options.file}: {error}")

# fh.fit sorts the states by their mean step length, which is the first column.
fit = fit.reordered([0, 1], ["encamped", "exploring"])
print(fit)
print(fit.uncertainty(data))

model = fit.model
table["behaviour"] = np.take(model.names, model.viterbi(data).path)
print(pd.crosstab(table["ID"], table["behaviour"], normalize="index").round(2))

if options.plot:
    from fasthmm import plot

    table[["step_km", "angle"]] = model.residuals(data, seed=0)
    residuals = fh.Sequences.from_table(table, ["step_km", "angle"], by="ID")
    plot.residuals(residuals, names=model.columns).figure.savefig(options.plot)
