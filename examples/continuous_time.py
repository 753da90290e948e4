"""Fit a continuous-time model of disease progression to visits at irregular times.

python examples/continuous_time.py [visits.csv]

A visit may misclassify the stage of the disease. The time of a death is known exactly.
"""

import argparse
import csv
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fasthmm as fh

STAGES = ["well", "mild", "severe", "dead"]
DEAD = 3

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument(
    "file",
    nargs="?",
    type=Path,
    help="CSV file with the columns patient, years and state, from 1 (well) to 4 (dead). Every "
    "patient is well at the first visit, and a death has its exact time (default: simulated)",
)
options = parser.parse_args()


def disease(worsening, dying, misclassification):
    """Return a model in which a living patient may be recorded one stage too high or too low."""
    rates = np.diag([*worsening, 0.0], k=1)
    rates[:DEAD, DEAD] = dying
    records = misclassification * (np.diag([1, 1, 0], k=1) + np.diag([1, 1, 0], k=-1))
    records += np.diag(1 - records.sum(axis=1))
    return fh.HMM([1, 0, 0, 0], fh.ContinuousTime(rates, exact=[DEAD]), fh.Categorical(records))


def read(path):
    """Return a table with the columns patient, years and state."""
    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig")
    table = table.replace(r"^\s+|\s+$", "", regex=True).replace("", np.nan)  # Strip the cells.
    table = table.rename(columns=lambda name: name.strip().lower())
    table = table.filter(["patient", "years", "state"]).dropna(how="all")
    if [*table] != ["patient", "years", "state"]:
        raise ValueError("the first line must name the columns patient, years and state")

    def refuse(is_wrong, column, advice):
        if is_wrong.any():
            row = table[is_wrong].convert_dtypes().astype(str).iloc[0]
            raise ValueError(f"patient {row['patient']} has {column} = {row[column]}. {advice}")

    years, states = (pd.to_numeric(table[name], errors="coerce") for name in ["years", "state"])
    elapsed = years - years.groupby(table["patient"], dropna=False).transform("min")
    advice = "Write the time since the patient's first visit as a number of years, such as 1.5"
    refuse(~elapsed.between(0, 120), "years", advice)  # A longer time cannot be in years.
    advice = "Write 1 (well), 2 (mild), 3 (severe) or 4 (dead), or leave an unknown state empty"
    refuse(table["state"].notna() & ~states.isin([1, 2, 3, 4]), "state", advice)
    advice = "The first visit must have state 1 (well). Correct the state or remove the patient"
    refuse((elapsed == 0) & (states > 1), "state", advice)
    if states.nunique() < 4:
        raise ValueError("the file must contain all four states, from 1 (well) to 4 (dead)")
    return table.assign(years=years, state=states)


def simulate(n_patients=1000, n_weeks=624):
    """Simulate each patient weekly, and keep only the weeks of the visits and of the death."""
    years = np.tile(np.arange(n_weeks) / 52, n_patients)
    truth = disease([0.1, 0.25], [0.04, 0.06, 0.35], 0.05)
    records = truth.sample([n_weeks] * n_patients, seed=0, times=years).observations
    patients = np.arange(n_patients).repeat(n_weeks)
    table = pd.DataFrame({"patient": patients, "years": years, "state": np.ravel(records) + 1})
    weeks_dead = (table["state"] == DEAD + 1).groupby(patients).cumsum()
    # Survivors need a final visit. Otherwise only deaths would be observed late in the study,
    # and the death rates would be overestimated.
    is_planned = (years == 0) | (years == years.max())
    is_visit = is_planned | (np.random.default_rng(1).random(len(table)) < 1 / 80)
    return table[(is_visit & (weeks_dead == 0)) | (weeks_dead == 1)]


def as_sequences(table):
    """Return the visits. The first record is made missing, because it is never misclassified."""
    is_later = table["years"] > table.groupby("patient")["years"].transform("min")
    table = table.assign(record=(table["state"] - 1).where(is_later))
    return fh.Sequences.from_table(table, "record", by="patient", time="years")


try:
    visits = as_sequences(read(options.file) if options.file else simulate())
    fit = disease([0.2, 0.3], [0.1, 0.1, 0.2], 0.1).fit(visits)
except (OSError, TypeError, ValueError, csv.Error) as error:
    sys.exit(f"{options.file}: {error}")

print(f"-2 log L: {-2 * fit.log_likelihood:.3f}, with {fit.n_parameters} parameters")
rates, errors = fit.model.transitions.rates, fit.uncertainty(visits).standard_errors["transitions"]
for i, j in np.argwhere(rates):
    rate, se = rates[i, j], errors[i, j]
    print(f"{STAGES[i]} to {STAGES[j]}: {rate:.3f} a year (standard error {se:.3f})")
print(
    f"Probability of surviving 10 years: {1 - fit.model.transitions.matrices(10)[0, 0, DEAD]:.0%}"
)
