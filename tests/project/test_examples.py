"""Run the example scripts on simulated data, on real data, and on files saved by spreadsheets."""

import re

import numpy as np
import pandas as pd
import pytest

from tests.support import shared_data, shared_json

VISITS = b"patient,years,state\n"


def figures(pattern, output):
    return [float(text.replace(",", "")) for text in re.findall(pattern, output)]


def accuracy(output):
    return figures(r"Accuracy: ([\d.]+)%", output)[0]


def test_simulated_regimes(run):
    assert figures(r"deviation ([\d.]+)", run("regimes")) == pytest.approx([0.7, 1.8], abs=0.06)


def test_regimes_of_the_sp500_with_a_picture(run, tmp_path):
    pytest.importorskip("matplotlib")
    output = run("regimes", shared_data("sp500/sp500.csv"), "--plot", tmp_path / "regimes.png")
    expected = shared_json("sp500/reference.json")["results"]["sds"]
    assert figures(r"deviation ([\d.]+)", output) == pytest.approx(expected, abs=0.006)
    assert (tmp_path / "regimes.png").read_bytes().startswith(b"\x89PNG")


def test_a_simulated_genome(run):
    assert figures(r"([\d.]+)% G", run("genome")) == pytest.approx([35, 60], abs=1)


def test_phage_lambda(run):
    output = run("genome", shared_data("genomes/lambda_NC_001416.fasta"))
    expected = shared_json("genomes/reference.json")["results"]["lambda"]["em"]
    assert figures(r"\t(\d+)\t\d", output) == [0, *expected["viterbi_change_points"]]


def test_clustering_sequences(run):
    assert accuracy(run("clusters")) > 98


def test_tagging_a_simulated_language(run):
    assert accuracy(run("tagging")) > 95


def test_tagging_english(run):
    assert accuracy(run("tagging", shared_data("ud_english_ewt/train.tsv.gz"))) > 90


def test_classifying_simulated_strokes(run):
    assert accuracy(run("classifier")) > 97


def test_classifying_speakers(run):
    file = shared_data("japanese_vowels/train.csv.gz")
    assert accuracy(run("classifier", file, "--label", "speaker")) > 92


def test_replacing_a_loop(run):
    totals = figures(r": (-[\d,.]+) in", run("replace_loop"))
    assert totals == pytest.approx([totals[0]] * 3, abs=1e-5)


def both_ways(run, tmp_path, script, clean, saved):
    (tmp_path / "clean").write_text(clean, encoding="utf-8")
    (tmp_path / "saved").write_text(saved, encoding="utf-8-sig", newline="\r\n")
    return run(script, tmp_path / "clean"), run(script, tmp_path / "saved")


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%m/%d/%Y"])
def test_prices_from_a_spreadsheet_newest_first(run, tmp_path, rng, spelling):
    prices = 100 * np.exp((rng.normal(size=200) * np.repeat([0.01, 0.05], 100)).cumsum())
    rows = [*zip(np.datetime64("2020-01-01") + np.arange(200), prices)]
    clean = "date,close\n" + "".join(f"{date},{price}\n" for date, price in rows)
    saved = "".join(f'"{price}"; {date.item():{spelling}}\n' for date, price in rows[::-1])
    ours, theirs = both_ways(run, tmp_path, "regimes", clean, f"Close; Date\n{saved};\n")
    assert ours == theirs and "2020-07-18" in ours


def daily_prices(rng, **spacing):
    returns = rng.normal(size=200) * np.repeat([0.01, 0.05], 100)
    dates = pd.date_range("2020-05-01", periods=200, name="date", **spacing)
    return pd.Series(100 * np.exp(returns.cumsum()), dates, name="close")


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin"])
@pytest.mark.parametrize("spelling", [None, "%Y-%m-%dT%H:%M:%S.000%z", "%m/%d/%Y %I:%M %p %Z"])
def test_dates_stay_local_across_daylight_saving(run, tmp_path, rng, zone, spelling):
    prices = daily_prices(rng)
    saved = prices.tz_localize(zone).to_csv(date_format=spelling)
    ours, theirs = both_ways(run, tmp_path, "regimes", prices.to_csv(), saved)
    assert ours == theirs and "2020-11-16" in ours


@pytest.mark.parametrize("spelling", ["%d %b %Y", "%d %B %Y", "%b %d, %Y", "%d-%b-%Y"])
def test_prices_that_begin_in_may(run, tmp_path, rng, spelling):
    prices = daily_prices(rng)
    saved = prices.to_csv(date_format=spelling)
    ours, theirs = both_ways(run, tmp_path, "regimes", prices.to_csv(), saved)
    assert ours == theirs


@pytest.mark.parametrize("spelling", ["%d.%m.%Y", "%m/%d/%y", "%d.%m.%Y %H:%M%z"])
def test_the_advice_on_date_formats_works(run, tmp_path, rng, spelling):
    prices = daily_prices(rng)
    prices.to_csv(tmp_path / "clean")
    prices.tz_localize("Europe/Berlin").to_csv(tmp_path / "saved", date_format=spelling)
    with pytest.raises(SystemExit, match=f"--dates {spelling.split()[0]}"):
        run("regimes", tmp_path / "saved")
    expected = run("regimes", tmp_path / "clean")
    assert run("regimes", tmp_path / "saved", "--dates", spelling) == expected


@pytest.mark.parametrize(
    ("spacing", "spelling", "cause"),
    [("h", None, "one price a day"), ("W", None, "7 days apart"), ("MS", "%d/%m/%Y", "daily")],
)
def test_prices_that_are_not_daily_are_rejected(run, tmp_path, rng, spacing, spelling, cause):
    daily_prices(rng, freq=spacing).to_csv(tmp_path / "file", date_format=spelling)
    with pytest.raises(SystemExit, match=cause):
        run("regimes", tmp_path / "file")


def noise(rng, label):
    """Return frames in which only the row index reveals the class."""
    rows = np.arange(480)
    return pd.DataFrame({"seq": rows // 20, label: rows // 240, "x": rng.normal(size=480)})


@pytest.mark.parametrize(
    ("script", "label"), [("classifier", "label"), ("connected_digits", "digit")]
)
def test_a_saved_row_index_is_not_a_feature(run, tmp_path, rng, script, label):
    table = noise(rng, label)
    saved_twice = table.reset_index(names="Unnamed: 0").rename(columns={"seq": " Seq"})
    saved = saved_twice.to_csv(sep=";") + ";;;;\n"
    ours, theirs = both_ways(run, tmp_path, script, table.to_csv(index=False), saved)
    assert ours == theirs
    table.reset_index().to_csv(tmp_path / "named", index=False)
    with pytest.raises(SystemExit, match=r"column index numbers the rows.*Delete it"):
        run(script, tmp_path / "named")


@pytest.mark.parametrize(
    ("script", "file"), [("continuous_time", "cav/cav.csv"), ("tracks", "elk/elk.csv")]
)
def test_a_table_with_an_index_semicolons_spaces_and_an_empty_row(run, tmp_path, script, file):
    table = pd.read_csv(shared_data(file), dtype=str)
    padded = table.copy()
    padded.iloc[::3] = " " + table.iloc[::3].fillna("") + " "
    saved = padded.rename(columns=" {}".format).to_csv(sep=";") + ";" * table.shape[1] + "\n"
    ours, theirs = both_ways(run, tmp_path, script, table.to_csv(index=False), saved)
    assert ours == theirs


def test_records_in_lower_case_with_unknown_bases(run, tmp_path):
    rng = np.random.default_rng(0)
    poor, rich = ("".join(rng.choice(list(bases), 1800)) for bases in ("ATTACA", "GCGCCA"))
    parts = poor, "N" * 60, rich
    clean = f">one\n{''.join(parts)}\n>empty\n>two\n{parts[0]}\n"
    saved = "\n".join([">one of two", *parts, "", ">empty", ">two", parts[0]]).lower()
    ours, theirs = both_ways(run, tmp_path, "genome", clean, saved)
    assert ours == theirs and "\t3660\tGC-rich\ntwo\t0\t1800\tAT-rich" in ours


def test_accents_do_not_split_words(run, tmp_path):
    text = "the café of zoë has a naïve résumé and a piñata " * 30
    plain = text.translate(str.maketrans("éëïñ", "eein"))
    ours, theirs = both_ways(run, tmp_path, "vowels", plain, text)
    assert ours.splitlines()[-2] == theirs.splitlines()[-2] == plain[:76]


@pytest.mark.parametrize(
    ("script", "content", "cause"),
    [
        ("regimes", None, "No such file"),
        ("regimes", "date,close".encode("utf-16"), "utf-8"),
        ("regimes", b"date,price\n", "columns date and close"),
        ("regimes", b"date,close,close\n", "once each"),
        ("regimes", b"date,close\n01/02/2024,5\n13/02/2024,5\n", "13/02/2024.*--dates"),
        ("regimes", b"date;close\n2024-01-02;5,5\n", "5,5.*like 1234.5"),
        ("regimes", b"date,close\n45292,5\n45293,6\n", "45292 is a spreadsheet's serial number"),
        ("regimes", b"date,close\n2024-01-01,5\n45293.5,6\n", "45293.5 is a spreadsheet's serial"),
        ("regimes", b"date,close\n1704067200,5\n1704153600,6\n", "1704067200.*--dates"),
        ("regimes", b"date,close\n2024-01-02,5\n,6\n", "a row has no date"),
        ("regimes", b"date,close\n2024-01-02,inf\n", "finite, but one is inf"),
        ("regimes", b"date,close\n2024-01-01,999\n2024-01-02,1,234\n", "line 3, saw 3"),
        ("regimes", b"date,close\n2024-01-02,0\n", "positive and finite, but one is 0"),
        ("regimes", b"date,close\n2024-01-02,5\n2024-01-02,6\n", "2024-01-02.* more than one row"),
        ("genome", b"ACGT\n", "line 1: .*>name"),
        ("genome", b">protein\nMKLV\n", "line 2: 'L' is not a nucleotide"),
        ("tagging", b"the DET\n", "line 1: expected a word, a tab and a tag"),
        ("classifier", b"seq,label,x\n0,a,1\n", "needs 4 sequences"),
        ("connected_digits", b"seq,label,x\n0,a,1\n", "columns seq, digit"),
        ("tracks", b"ID,step_km,angle\na,1,0\n", "dist_water"),
        ("connected_digits", b"seq,digit,x\n0,1,1\n0,,2\n", "every row must have a value"),
        ("classifier", b"seq;label;x\n0;a;1,5\n", "1,5.*like 1234.5"),
        ("connected_digits", b"seq,digit,x,who\n0,1,1,me\n", "'me'.*delete any column"),
        ("tracks", b"ID;step_km;angle;dist_water\na;1,5;0;2\n", "1,5.*step_km.*like 1234.5"),
        ("tracks", b"ID,step_km,angle,dist_water\na,1,-170,2\n", "170.*to radians"),
        ("continuous_time", b"id,years,state\n7,0,1\n", "columns patient, years and state"),
        ("continuous_time", VISITS + b"7,2000-01-01,1\n", "years = 2000-01-01.*number of years"),
        ("continuous_time", VISITS + b"7,36526,1\n7,36900,2\n", "years = 36900.*number of years"),
        ("continuous_time", VISITS + b"7,0,1\n7,,2\n", "patient 7 has years = .*number of years"),
        ("continuous_time", VISITS + b"7,0,1\n7,1.5,5\n", r"7 has state = 5\. .*4 \(dead\)"),
        ("continuous_time", VISITS + b"7,0,0\n", r"state = 0\. Write 1 \(well\)"),
        ("continuous_time", VISITS + b"7,0,well\n", r"state = well\. Write 1 \(well\)"),
        ("continuous_time", VISITS + b"7,4,1\n7,3,2\n", "7 has state = 2.*first visit must"),
        ("continuous_time", VISITS + b"7,0,1\n7,1,\n7,2,3\n", "all four states"),
    ],
)
def test_what_is_wrong_with_a_file_is_named(run, tmp_path, script, content, cause):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(SystemExit, match=cause):
        run(script, tmp_path / "file")
