"""Columns that were worked out from a subject's whole history, and copied into each of its rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from relforge.database.dependence import follows
from relforge.database.infer.sample import Sample
from relforge.database.infer.times import histories
from relforge.database.schema import Table

MAX_COLUMNS = 100
MAX_AMOUNTS = 8
DAY = pd.Timedelta(days=1)


def with_hindsight(sample: Sample, table: Table, columns: list[str], later_dates: list[str]) -> dict[str, str]:
    """Those of `columns` that tell of their subject's later rows, each with the reason.

    In a version, those are known from its end, which `later_dates` has, so they can stay.
    """
    if not table.time or (table.kind == "versions" and later_dates):
        return {}
    columns, found = columns[:MAX_COLUMNS], {}
    for rows in histories(sample, table, [table.time, *columns]):
        rows = rows.dropna(subset=table.time).sort_values(table.time).reset_index(names="_rf_subject")
        subjects = rows.groupby("_rf_subject")
        times = subjects[table.time]
        # Rows that come together, like an order's lines, may well know of each other.
        if not (times.max() - times.min()).median() > DAY:
            continue
        wait = (times.shift(-1) - rows[table.time]) / DAY
        for column in columns:
            if reason := next(_reasons(rows, column, table.time, wait), None):
                found[column] = reason
    return found


def _reasons(rows: pd.DataFrame, column: str, time: str, wait: pd.Series) -> Iterator[str]:
    values, subjects = rows[column], rows.groupby("_rf_subject")
    if pd.api.types.is_datetime64_dtype(values):
        last = subjects[time].transform("max")
        if ((values - last).abs() < DAY)[last - rows[time] > DAY].mean() >= 0.95:
            yield "it is the date of its subject's last row"
        return
    if values.nunique(dropna=False) == 2:
        agreement = (pd.factorize(values, use_na_sentinel=False)[0] == wait.isna()).mean()
        if min(agreement, 1 - agreement) <= 0.05 * wait.isna().mean():
            yield "it marks its subject's last row"
    if not pd.api.types.is_numeric_dtype(values) or pd.api.types.is_bool_dtype(values):
        return
    if (subjects[column].nunique() > 1).any():
        if follows(values, wait):
            yield "it is the wait until its subject's next row"
        return
    amounts = [name for name in rows.select_dtypes("number") if name not in (column, "_rf_subject")][:MAX_AMOUNTS]
    totals = {"number": subjects[time].transform("size")}
    totals |= {f"total {name}": subjects[name].transform("sum") for name in amounts}
    for said, total in totals.items():
        if total.nunique() >= 3 and np.isclose(values.astype(float), total.astype(float), rtol=0.005).mean() >= 0.9:
            yield f"it is the {said} of all its subject's rows"
