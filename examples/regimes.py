"""Find the calm and the turbulent periods of a price series, and look ahead.

python examples/regimes.py [prices.csv] [--column close] [--plot regimes.png]
"""

import argparse
from datetime import datetime
from pathlib import Path

import numpy as np
import reading

import fasthmm as fh

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument(
    "file", nargs="?", type=Path, help="CSV with a date column (default: simulated)"
)
parser.add_argument("--column", default="close", type=str.lower, help="the column of prices")
parser.add_argument("--plot", type=Path, help="a picture to write; it needs matplotlib")
options = parser.parse_args()


def read(path, column):
    prices = {}
    for line, row in reading.table(path, "date", column):
        try:
            date = datetime.fromisoformat(row["date"]).date()
        except ValueError:
            reading.stop(
                path, f"write the date {row['date']!r} as year-month-day: 2024-01-31", line
            )
        if date in prices:
            reading.stop(path, f"{date} comes twice, but there must be one price a day", line)
        prices[date] = reading.number(path, line, row, column)
        if prices[date] <= 0:
            reading.stop(path, f"a price must be over 0, not {row[column]}", line)
    dates = sorted(prices)
    prices = np.array([prices[date] for date in dates])
    if np.count_nonzero(abs(np.diff(prices)) > 0) < 50:
        reading.stop(path, "at least 50 changes of price are needed")
    return np.array(dates, "datetime64[D]"), prices


def simulate():
    emission = fh.Gaussian([[0.07], [-0.1]], [[0.7**2], [1.8**2]])
    returns, _ = fh.HMM([1, 0], [[0.99, 0.01], [0.02, 0.98]], emission).sample(3000, seed=0)
    return np.busday_offset("2010-01-04", range(3000)), 100 * np.exp(returns.cumsum() / 100)


dates, prices = read(options.file, options.column) if options.file else simulate()
returns = 100 * np.diff(np.log(prices))  # NaN on both sides of a missing price
model = fh.fit(returns, 2, fh.Gaussian, seed=0).model

means, spreads = model.emission.means[:, 0], model.emission.covariances[:, 0] ** 0.5
calm, turbulent = np.argsort(spreads)
names = ["calm", "turbulent"] if calm == 0 else ["turbulent", "calm"]
path = model.viterbi(returns).path
for state in (calm, turbulent):
    print(
        f"{names[state]:>9}: {means[state]:+.2f}% a day, deviation {spreads[state]:.2f}%, "
        f"stays with probability {model.transitions[state, state]:.3f}, "
        f"{np.mean(path == state):.0%} of days"
    )

print(f"\nProbability of turbulence, from the prices up to {dates[-1]}:")
ahead = model.forecast(returns, 60)[:, turbulent]
print(f"  that day: {model.filter(returns)[-1, turbulent]:.2f}")
for days in (5, 20, 60):
    print(f"  {days} days on: {ahead[days - 1]:.2f}")

if options.plot:
    from fasthmm import plot

    ax = plot.states(prices[1:], path, model.posteriors(returns), time=dates[1:], names=names)
    ax.set_ylabel("price")
    ax.figure.savefig(options.plot)
