"""Times in every format that a derived column can have."""

import pandas as pd

DERIVED = {
    **{name: {"format": name} for name in ("unix_seconds", "unix_milliseconds", "unix_microseconds")},
    **{name: {"format": name} for name in ("unix_nanoseconds", "unix_days", "spreadsheet_days", "julian_days")},
    **{name: {"format": name} for name in ("yyyymmddhhmmss", "yyyymmdd", "yyyymm")},
    "whole_year": {"format": "year", "columns": ["y"]},
    "whole_quarter": {"format": "year_quarter", "columns": ["y", "q"]},
    "whole_month": {"format": "year_month", "columns": ["y", "month_name"]},
    "whole_week": {"format": "year_week", "columns": ["iso_year", "w"]},
    "whole_day": {"format": "year_month_day", "columns": ["y", "m", "d"]},
    "with_clock": {"format": "date_and_clock", "columns": ["bare", "clock"]},
    "with_noon": {"format": "date_and_clock", "columns": ["bare", "noon"]},
    "ended": {"missing": ["1900-01-01", "9999-12-31"]},
    "odd": {"format": "yyyymmdd"},
}


def stored_dates(times):
    seconds = (times - pd.Timestamp(0)) // pd.Timedelta("1s")
    odd = [0, -1, 20231301, 20230100, 99991231, None]
    return pd.DataFrame(
        {
            "unix_seconds": seconds,
            "unix_milliseconds": seconds * 10**3,
            "unix_microseconds": seconds * 10**6,
            "unix_nanoseconds": seconds * 10**9,
            "unix_days": seconds // 86400,
            "spreadsheet_days": seconds / 86400 + 25569,
            "julian_days": seconds / 86400 + 2440587.5,
            "yyyymmddhhmmss": times.dt.strftime("%Y%m%d%H%M%S").astype("int64"),
            "yyyymmdd": times.dt.strftime("%Y%m%d").astype("int64"),
            "yyyymm": times.dt.strftime("%Y%m").astype("int64"),
            "y": times.dt.year,
            "q": times.dt.quarter,
            "m": times.dt.month,
            "d": times.dt.day,
            "month_name": times.dt.month_name(),
            "iso_year": times.dt.isocalendar().year.astype("int64"),
            "w": times.dt.isocalendar().week.astype("int64"),
            "bare": times.dt.normalize(),
            "clock": times.dt.strftime("%H:%M:%S"),
            "noon": times.dt.strftime("%I:%M %p"),
            "ended": times.astype("datetime64[us]").where(times.index % 2 == 0, pd.Timestamp("9999-12-31 23:59:59")),
            "odd": pd.array([odd[i % len(odd)] for i in times.index], "Int64"),
        }
    )
