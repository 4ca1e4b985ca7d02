"""Dates that are stored as numbers, in parts or with placeholders, and numbers that only look like them."""

import numpy as np
import pandas as pd
import pytest

from relforge import InputError, connect
from relforge.database.engine import Engine
from relforge.database.schema import Schema
from relforge.database.visibility import Timeline, Visibility
from tests.time.formats import DERIVED, stored_dates

RANDOM = np.random.default_rng(0)
TIMES = pd.Series(pd.Timestamp("2019-10-20") + pd.to_timedelta(np.sort(RANDOM.integers(6e7, size=900)), unit="s"))
OWNERS = pd.DataFrame({"owner_id": range(1, 41), "a": pd.date_range("2018-01-01", periods=40, freq="127h")})
STORED = stored_dates(TIMES)


def read(database, table):
    timeline = Timeline(Engine(database), Visibility(entity=""))
    return timeline.engine.frame(f"FROM {timeline.rows(table)}")


def inferred(**columns):
    rows = pd.DataFrame({"id": TIMES.index + 1, "owner_id": RANDOM.integers(1, 41, len(TIMES)), **columns})
    return connect({"owners": OWNERS, "rows": rows})


def test_each_format_gives_its_moment():
    found = read(connect({"t": STORED}, Schema(tables={"t": {"derived": DERIVED}})), "t")
    exact = ["unix_seconds", "unix_milliseconds", "unix_microseconds", "unix_nanoseconds", "spreadsheet_days"]
    expected = dict.fromkeys([*exact, "julian_days", "yyyymmddhhmmss", "with_clock"], TIMES)
    periods = {"D": ["unix_days", "yyyymmdd", "whole_day"], "M": ["yyyymm", "whole_month"], "min": ["with_noon"]}
    periods |= {"W": ["whole_week"], "Q": ["whole_quarter"], "Y": ["whole_year"]}
    expected |= {name: TIMES.dt.to_period(grain).dt.start_time for grain, names in periods.items() for name in names}
    for name, moments in expected.items():
        assert (found[name] == moments).all(), name
    assert found.ended.count() == len(TIMES) // 2
    assert found.odd.count() == 0


@pytest.mark.parametrize(
    ("columns", "grain"),
    [
        *(([name], "s") for name in ("unix_milliseconds", "unix_nanoseconds", "spreadsheet_days", "julian_days")),
        (["unix_days"], "D"),
        (["yyyymm"], "M"),
        (["month_name", "y"], "M"),
        (["y", "q"], "Q"),
        (["iso_year", "w"], "W"),
        (["d", "m", "y"], "D"),
        (["bare", "noon"], "min"),
    ],
)
def test_a_rows_time_is_found_from_its_values(columns, grain):
    database = inferred(**{f"c{i}": STORED[name] for i, name in enumerate(columns)})
    time = read(database, "rows")[database.schema.tables["rows"].time]
    assert (time == TIMES.dt.to_period(grain).dt.start_time).all()


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.lognormal(20, 2, 900).round(),
        RANDOM.integers(28_000, 54_000, 900),
        RANDOM.integers(10_000, 99_999, 900),
        RANDOM.integers(2 * 10**9, 9 * 10**9, 900),
        1_600_000_000 + np.arange(900),
        20_230_000 + np.arange(900),
        RANDOM.integers(1995, 2020, 900),
    ],
    ids=["turnover", "salary", "postcode", "phone", "serial", "invoice", "vintage"],
)
def test_an_ordinary_number_is_no_date(values):
    assert not inferred(c0=values).schema.tables["rows"].derived


def test_a_length_of_time_is_no_clock():
    lengths = [f"00:{minutes:02}:10" for minutes in RANDOM.integers(60, size=900)]
    assert not inferred(c0=STORED.bare, c1=lengths).schema.tables["rows"].derived


@pytest.mark.parametrize("placeholder", ["0001-01-01", "1753-01-01", "2001-01-01", "2038-01-19", "2999-12-31"])
def test_a_placeholder_is_a_missing_date(placeholder):
    ended = (TIMES + pd.Timedelta("9h")).astype("datetime64[us]").where(TIMES.index % 3 > 0, np.datetime64(placeholder))
    assert read(inferred(c0=TIMES, c1=ended), "rows").c1.count() == 600


def test_a_busy_first_day_and_old_birthdays_are_real():
    migrated = TIMES.where(TIMES.index > 200, TIMES[0] - pd.Timedelta("30D"))
    born = pd.Timestamp("1925-01-01") + pd.to_timedelta(RANDOM.beta(4, 2, 900) * 30_000, unit="D")
    assert not inferred(c0=migrated, c1=born).schema.tables["rows"].derived


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"derived": {"x": {"format": "year_month", "columns": ["y"]}}}, "needs 2"),
        ({"derived": {"x": {"format": "unix_days"}}}, "unknown column 'x'"),
        ({"kind": "events"}, "no `time`"),
        ({"kind": "totals", "time": "bare"}, "no `period`"),
        ({"kind": "items"}, "no foreign key"),
    ],
)
def test_an_account_that_cannot_hold_is_refused(table, complaint):
    with pytest.raises(InputError, match=complaint):
        connect({"t": STORED}, Schema(tables={"t": table}))
