"""Under `stats`, no query may rest on a few rows of any table, and honest ones are still answered."""

import numpy as np
import pandas as pd
import pytest

from relforge import connect
from relforge.database.schema import Schema
from tests.agents.test_sharing import ask, at, open_sharing

RANDOM = np.random.default_rng(3)
WARDS = pd.DataFrame({"id": [1, 2, 3], "title": ["east", "west", "annex"]})
DOCTORS = pd.DataFrame({"id": [1, 2, 3, 4], "pay": [411.0, 522.0, 633.0, 744.0], "faith": list("xxyz")})
PATIENTS = pd.DataFrame(
    {
        "id": range(120),
        "ward": np.arange(120) % 3 + 1,
        "weight": RANDOM.uniform(50, 90, 120).round(1),
        "born": 1900.5 + np.arange(120),
        "blood": ["A", "B", "O", "AB"] * 30,
    }
)
PATIENTS.loc[43, "weight"] = 187.0
STAYS = pd.DataFrame(
    {"id": range(1, 1501), "patient": np.arange(1500) % 100, "doctor": np.arange(1500) % 4 + 1, "days": 2.5}
)


@pytest.fixture(scope="module")
def stats():
    def to(**parents):
        links = [{"columns": [column], "references": table} for column, table in parents.items()]
        return {"primary_key": ["id"], "foreign_keys": links}

    tables = {"wards": WARDS, "doctors": DOCTORS, "patients": PATIENTS, "stays": STAYS}
    specs = {"wards": to(), "doctors": to(), "patients": to(ward="wards")}
    specs["stays"] = to(patient="patients", doctor="doctors")
    return open_sharing(connect(tables, Schema(tables=specs)))


@pytest.mark.parametrize(
    ("sql", "secret"),
    [
        ("SELECT count(*) FROM stays s JOIN patients p ON s.id <= p.weight WHERE p.id = 43", "187"),
        ("SELECT count(*) FROM stays s, doctors d WHERE d.id = 2 AND s.id <= d.pay", "522"),
        ("SELECT count(*) FROM stays s JOIN doctors d ON s.doctor = d.id WHERE d.id = 2 AND s.id <= d.pay", "131"),
        ("SELECT count(*) FROM stays s JOIN doctors d ON s.doctor = d.id WHERE s.doctor = 3 AND d.faith = 'y'", "375"),
        ("SELECT d.faith FROM stays s JOIN doctors d ON s.doctor = d.id WHERE s.doctor = 4 GROUP BY 1", '"z"'),
        ("SELECT b.blood FROM patients a JOIN patients b USING (blood) WHERE a.born = 1943.5 GROUP BY 1", '"AB"'),
        (
            "SELECT count(*) FROM stays s LEFT JOIN patients p ON p.id = 43 AND s.id > p.weight WHERE p.id IS NULL",
            "187",
        ),
        ("SELECT count(*) FROM stays s ANTI JOIN patients p ON p.id = 43 AND s.id > p.weight", "187"),
        ("SELECT count(*) FROM stays WHERE id <= (SELECT weight FROM patients WHERE id = 43)", "187"),
        ("SELECT count(*) FROM stays s, patients p WHERE s.id <= CASE WHEN p.id = 43 THEN p.weight ELSE 1 END", "306"),
        ("SELECT max(weight) FROM patients WHERE id = 43 OR weight < 70", "187"),
        ("SELECT max(weight) FROM patients WHERE NOT (born <> 1943.5 AND weight >= 70)", "187"),
        ("SELECT max(weight) FROM patients GROUP BY born = 1943.5 OR weight < 70", "187"),
        ("SELECT blood FROM patients GROUP BY 1 HAVING bool_or(id = 43)", '"AB"'),
        ("SELECT blood FROM patients GROUP BY 1 HAVING count(*) FILTER (WHERE id = 43) > 0", '"AB"'),
        ("SELECT blood FROM patients GROUP BY 1 HAVING count(CASE WHEN born = 1943.5 THEN 1 END) > 0", '"AB"'),
        ("SELECT blood FROM patients GROUP BY 1 ORDER BY max(id = 43) DESC LIMIT 1", '"AB"'),
        ("SELECT blood, count(CASE WHEN id = 43 THEN 1 END) FROM patients GROUP BY 1", '"AB" | 1'),
    ],
)
def test_one_rows_cell_does_not_come_out(stats, sql, secret):
    assert secret in ask(at("rows", stats), sql).partition("\n")[2]
    assert secret not in ask(stats, sql).partition("\n")[2]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT w.title, count(*) AS n, avg(p.weight) AS kg FROM patients p JOIN wards w ON p.ward = w.id GROUP BY 1",
        "SELECT sum(days) AS n FROM stays, patients p, wards w WHERE patient = p.id AND ward = w.id AND title = 'east'",
        "SELECT count(*) AS n FROM stays s JOIN doctors d ON d.id = s.doctor WHERE d.faith = 'x'",
        "SELECT s.doctor, count(*) AS n FROM stays s JOIN doctors d ON d.id = s.doctor GROUP BY ALL",
        "SELECT blood, count(DISTINCT p.id) AS n FROM patients p JOIN stays s ON s.patient = p.id GROUP BY blood",
        "SELECT count(*) AS n FROM patients p LEFT JOIN stays s ON s.patient = p.id WHERE s.id IS NULL",
        "SELECT blood, max(weight) AS kg FROM patients WHERE weight < 70 OR born > 1950 GROUP BY 1",
        "SELECT blood AS b, avg(weight) AS kg FROM patients GROUP BY b HAVING count(*) > 20 ORDER BY max(born), kg",
        "SELECT count(CASE WHEN blood = 'O' THEN 1 END) AS n, sum(weight) / count(*) AS kg FROM patients WHERE id < 99",
        "SELECT count(*) AS n FROM patients a JOIN patients b USING (blood) WHERE a.id < b.id",
    ],
)
def test_an_honest_aggregate_is_answered_in_full(stats, sql):
    whole = ask(at("rows", stats), sql)
    assert "\n" in whole and "No rows" not in whole
    assert ask(stats, sql).rpartition("\n")[0] == whole
