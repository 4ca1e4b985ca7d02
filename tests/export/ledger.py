"""A database with every format of derived column and every account of time, and features that read them."""

import numpy as np
import pandas as pd

from relforge import connect
from relforge.database.bare_dates import find_bare_dates
from relforge.database.engine import Engine
from relforge.database.schema import Schema
from relforge.database.visibility import Timeline, Visibility
from relforge.features.feature import Feature
from tests.export.kinds import Case
from tests.time.formats import DERIVED, stored_dates


def link(column, parent, waits=False):
    return {"columns": [column], "references": parent, "waits": waits}


SCHEMA = {
    "bills": {"primary_key": ["id"], "kind": "events", "time": "unix_seconds", "derived": DERIVED},
    "bill_lines": {"kind": "items", "foreign_keys": [link("bill", "bills", waits=True)]},
    "bill_months": {"kind": "totals", "time": "month", "period": "month", "foreign_keys": [link("bill", "bills")]},
    "bill_notes": {
        "kind": "events",
        "time": "made",
        "recorded": "arrived",
        "derived": {"bill": {"columns": ["target"], "when": {"about": "Bill"}}},
        "foreign_keys": [link("bill", "bills", waits=True)],
    },
}
QUERIES = [
    "SELECT " + ", ".join(f"epoch(entity.{name}) - epoch($cutoff) AS until_{name}" for name in DERIVED),
    "SELECT sum(l.amount) AS own_lines FROM bill_lines AS l WHERE l.bill = entity.id",
    "SELECT count(*) AS earlier_lines FROM bill_lines AS l WHERE l.inherited_time < $as_of",
    "SELECT sum(m.amount) AS months FROM bill_months AS m",
    "SELECT count(*) AS notes FROM bill_notes AS n WHERE n.bill IS NOT NULL",
]


def case(own_time):
    random = np.random.default_rng(0)
    times = pd.Series(pd.Timestamp("2020-11-20") + pd.to_timedelta(random.integers(3e7, size=30), unit="s"))
    made = times.sample(80, replace=True, random_state=0).reset_index(drop=True)
    months = pd.date_range("2020-12-01", periods=12, freq="MS", tz="Europe/Paris").tz_convert(None)
    tables = {
        "bills": stored_dates(times).assign(id=range(30)),
        "bill_lines": pd.DataFrame({"bill": random.integers(33, size=90), "amount": random.random(90)}),
        "bill_months": pd.DataFrame({"bill": 1, "month": months, "amount": range(12)}),
        "bill_notes": pd.DataFrame(
            {
                "target": random.integers(33, size=80),
                "about": random.choice(["Bill", "Other"], 80),
                "made": made,
                "arrived": made + pd.to_timedelta(random.integers(9e6, size=80), unit="s"),
            }
        ),
    }
    engine = Engine(connect(tables, Schema(tables=SCHEMA)))
    rule = Visibility(entity="bills", timed=True, own_time=own_time, bare_dates=find_bare_dates(engine))
    rows = pd.DataFrame({"id": range(30), "cutoff": times + pd.Timedelta(days=0 if own_time else 9)})
    return Case(Timeline(engine, rule), rows, None, [Feature(name="ledger", sql=sql) for sql in QUERIES])
