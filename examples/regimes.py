"""Find the calm and turbulent regimes of a daily price series, and forecast its value at risk.

python examples/regimes.py [prices.csv] [--column close] [--heavy-tails] [--plot regimes.png]
"""

import argparse
import csv
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

import fasthmm as fh

YEAR = 250  # trading days

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument(
    "file", nargs="?", type=Path, help="CSV file with a column named date (default: simulated)"
)
parser.add_argument("--column", default="close", type=str.lower, help="the column of prices")
parser.add_argument(
    "--dates", help="the date format, such as %%d/%%m/%%Y (default: that of the first date)"
)
parser.add_argument("--heavy-tails", action="store_true", help="use Student's t for the returns")
parser.add_argument("--plot", type=Path, help="the image file to write (requires matplotlib)")
options = parser.parse_args()


def parse_dates(text):
    serial = text[text.str.fullmatch(r"\d{5}([.,]\d*)?", na=False)]
    if len(serial):  # Spreadsheets count from either 1900 or 1904, so the date is ambiguous.
        raise ValueError(
            f"the date {serial.iloc[0]} is a spreadsheet's serial number. "
            "Format the column as dates, such as 2024-01-31, and save the file again"
        )
    # Removing the time of day and its UTC offset leaves the local date.
    text = text.str.replace(r",?[ T]+\d\d?:\d\d.*", "", regex=True)
    # A date in May does not show whether the names of the months are abbreviated.
    sample = min(text.dropna(), key=lambda date: "may" in date.lower(), default="")
    date_format = options.dates or guess_datetime_format(sample) or "ISO8601"
    try:
        return pd.to_datetime(text, format=re.sub(",?[ T]+%[HI].*", "", date_format))
    except ValueError as error:
        raise ValueError(
            f"{str(error).split('. You might')[0]}. Write every date like 2024-01-31, or give the "
            "format, such as --dates %d.%m.%Y for 31.01.2024 or --dates %m/%d/%y for 01/31/24"
        ) from None


def read(path, column):
    """Return the prices as a series that is indexed and sorted by date."""
    table = pd.read_csv(path, sep=None, engine="python", dtype=str, encoding="utf-8-sig")
    table = table.rename(columns=lambda name: name.strip().lower()).dropna(how="all")
    if [*table].count("date") != 1 or [*table].count(column) != 1 or f"{column}.1" in table:
        raise ValueError(f"the first line must name the columns date and {column}, once each")
    dates = parse_dates(table["date"].str.strip())
    try:
        prices = pd.Series(pd.to_numeric(table[column]).to_numpy(), dates).sort_index()
    except ValueError as error:
        raise ValueError(f"{error} of the column {column}. Write prices like 1234.5") from None
    if dates.hasnans:
        raise ValueError("a row has no date. Add the date or delete the row")
    if dates.duplicated().any():
        date = dates[dates.duplicated()].iloc[0]
        raise ValueError(f"the date {date:%Y-%m-%d} is in more than one row. Keep one price a day")
    if (is_wrong := (prices <= 0) | np.isinf(prices)).any():
        raise ValueError(f"prices must be positive and finite, but one is {prices[is_wrong].min()}")
    if (prices.diff().abs() > 0).sum() < 50:
        raise ValueError(f"the column {column} must contain at least 50 changes of price")
    if (gap := prices.index.diff().mean().days) > 5:
        raise ValueError(f"the dates are {gap} days apart on average. Use daily prices")
    return prices


def simulate():
    normal = fh.Gaussian([0.07, -0.1], [0.7**2, 1.8**2])
    emission = fh.StudentT([0.06, -0.1], [0.6, 1.5], [6, 5]) if options.heavy_tails else normal
    returns, _ = fh.HMM([1, 0], [[0.99, 0.01], [0.02, 0.98]], emission).sample(4000, seed=0)
    dates = pd.bdate_range("2010-01-04", periods=4000)
    return pd.Series(100 * np.exp(returns.cumsum() / 100), dates)


try:
    prices = read(options.file, options.column) if options.file else simulate()
except (OSError, ValueError, csv.Error) as error:
    sys.exit(f"{options.file}: {error}")

returns = 100 * np.log(prices).diff().iloc[1:]  # A missing price makes two returns NaN.
family = fh.StudentT if options.heavy_tails else fh.Gaussian
model = fh.fit(returns, 2, family, seed=0).model
scales = (model.emission.scales if options.heavy_tails else model.emission.covariances**0.5)[:, 0]
model = model.reordered(np.argsort(scales), ["calm", "turbulent"])

path = model.viterbi(returns).path
for state, (name, scale) in enumerate(zip(model.names, np.sort(scales))):
    print(
        f"{name:>9}: mean {model.emission.means[state, 0]:+.2f}% a day, "
        f"{'scale' if options.heavy_tails else 'standard deviation'} {scale:.2f}%, "
        f"self-transition probability {model.transitions[state, state]:.3f}, "
        f"{np.mean(path == state):.0%} of days"
    )

print("\nThe latest segments of the Viterbi path:")
for _, state, begin, end in model.segments(returns)[-5:]:
    first, last = returns.index[[begin, end - 1]]
    print(f"  {first:%Y-%m-%d} to {last:%Y-%m-%d}: {model.names[state]}")

print(f"\nProbability of the turbulent regime, given the prices up to {prices.index[-1]:%Y-%m-%d}:")
print(f"  on that day: {model.filter(returns)[-1, 1]:.2f}")
for days in (5, 20, 60):
    print(f"  {days} days later: {model.forecast(returns, days)[-1, 1]:.2f}")
quantile = model.predictive(returns, steps=1).quantile(0.01)[-1, 0]
print(f"\nThe next day's return has the 1% quantile (value at risk): {quantile:.2f}%")

# This backtest refits the model every year, and computes each quantile from earlier days only.
margins = []
for today in range(2 * YEAR, len(returns), YEAR):
    refitted = fh.fit(returns.iloc[:today], 2, family, seed=0).model
    seen = returns.iloc[: today + YEAR]
    margins += list((seen - refitted.predictive(seen).quantile(0.01)[:, 0]).iloc[today:].dropna())
if margins:
    share = np.mean(np.less(margins, 0))
    print(f"Out of sample, {share:.2%} of {len(margins):,} returns were below their 1% quantile.")

if options.plot:
    from fasthmm import plot

    ax = plot.states(prices.iloc[1:], path, model.posteriors(returns), names=model.names)
    ax.set_ylabel("price")
    ax.figure.savefig(options.plot)
