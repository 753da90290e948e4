"""A disease that worsens in continuous time, seen at uneven visits. Deaths have exact times.

python examples/continuous_time.py [visits.csv]
"""

import argparse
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
    help="CSV with the columns patient, years and state, from 1 (well) to 4 (dead). Everyone is "
    "well at the first visit, and a death is recorded at its own time (default: simulated)",
)
options = parser.parse_args()


def disease(worsening, dying, misreading):
    """A visit may record a living patient one stage too high or too low."""
    rates = np.diag([*worsening, 0.0], k=1)
    rates[:DEAD, DEAD] = dying
    records = misreading * (np.diag([1, 1, 0], k=1) + np.diag([1, 1, 0], k=-1))
    records += np.diag(1 - records.sum(axis=1))
    return fh.HMM([1, 0, 0, 0], fh.ContinuousTime(rates, exact=[DEAD]), fh.Categorical(records))


def simulate(n_patients=1000, n_weeks=624):
    """Follow each patient week by week, and keep the visits and the week of the death."""
    years = np.tile(np.arange(n_weeks) / 52, n_patients)
    truth = disease([0.1, 0.25], [0.04, 0.06, 0.35], 0.05)
    records = truth.sample([n_weeks] * n_patients, seed=0, times=years).observations
    patients = np.arange(n_patients).repeat(n_weeks)
    table = pd.DataFrame({"patient": patients, "years": years, "state": np.ravel(records) + 1})
    weeks_dead = (table["state"] == DEAD + 1).groupby(patients).cumsum()
    # Without a last visit, the late deaths would be seen but not the survivors beside them.
    is_planned = (years == 0) | (years == years.max())
    is_visit = is_planned | (np.random.default_rng(1).random(len(table)) < 1 / 80)
    return table[(is_visit & (weeks_dead == 0)) | (weeks_dead == 1)]


def as_sequences(table):
    """The first state is known, so its record says nothing about misreading and is left out."""
    is_later = table["years"] > table.groupby("patient")["years"].transform("min")
    table = table.assign(record=(table["state"] - 1).where(is_later))
    return fh.Sequences.from_table(table, "record", by="patient", time="years")


try:
    columns = ["patient", "years", "state"]
    visits = as_sequences(
        pd.read_csv(options.file, usecols=columns) if options.file else simulate()
    )
    fit = disease([0.2, 0.3], [0.1, 0.1, 0.2], 0.1).fit(visits)
except (OSError, TypeError, ValueError) as error:
    sys.exit(f"{options.file}: {error}")

print(f"-2 log L: {-2 * fit.log_likelihood:.3f}, with {fit.n_parameters} parameters")
rates, errors = fit.model.transitions.rates, fit.uncertainty(visits).standard_errors["transitions"]
for i, j in np.argwhere(rates):
    print(f"{STAGES[i]} to {STAGES[j]}: {rates[i, j]:.3f} a year (error {errors[i, j]:.3f})")
print(f"Alive after 10 years: {1 - fit.model.transitions.matrices(10)[0, 0, DEAD]:.0%}")
