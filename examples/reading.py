"""How the examples read a user's file. A fault stops the script, naming the line."""

import csv
import gzip
import math
import sys

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}


def stop(path, cause, line=None):
    sys.exit(f"{path}{f', line {line}' if line else ''}: {cause}")


def lines(path):
    """The lines of a UTF-8 file, which may be a .gz, each with its number."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            return [(number, line.rstrip("\n")) for number, line in enumerate(file, 1)]
    except (OSError, EOFError, UnicodeError) as error:
        stop(path, f"cannot read it as UTF-8 text: {error}")


def table(path, *columns):
    """A CSV file's rows under the header that has these columns: (line number, {name: cell})."""
    numbered = lines(path)
    for top, line in numbered:
        delimiter = max(",;\t|", key=line.count)
        header = [name.strip().lower() for name in next(csv.reader([line], delimiter=delimiter))]
        if set(columns) <= set(header):
            return _rows(path, header, top, numbered[top:], delimiter)
    stop(path, f"no line is a header with the columns {' and '.join(columns)}")


def _rows(path, header, top, numbered, delimiter):
    if twice := [name for name in header if name and header.count(name) > 1]:
        stop(path, f"two columns are named {twice[0]}", top)
    reader = csv.reader((line for _, line in numbered), delimiter=delimiter)
    rows = []
    for cells in reader:
        cells, line = [cell.strip() for cell in cells], top + reader.line_num
        if not any(cells):
            continue
        if any(header[len(cells) :]) or any(cells[len(header) :]):
            stop(path, f"it has {len(cells)} cells, but the header has {len(header)}", line)
        rows.append((line, {name: cell for name, cell in zip(header, cells) if name}))
    return rows


def number(path, line, row, column):
    """NaN for a missing value."""
    cell = row[column]
    if cell.lower() in MISSING:
        return math.nan
    try:
        if math.isfinite(value := float(cell)):
            return value
    except ValueError:
        pass
    stop(path, f"the column {column} has {cell!r}, not a plain number such as -1234.5", line)
