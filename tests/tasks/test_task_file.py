from datetime import datetime, timedelta

import pandas as pd
import pytest

from relforge import InputError, Task
from tests.tasks.shop import CHURN


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "task.yaml").write_text(text, encoding=encoding)
    return Task.load(tmp_path / "task.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_typed(tmp_path, encoding):
    text = "Entity: no\r\nMetric: Average Precision\nhide: a.b\nallow:\nlabels: y.csv\nhorizon: 30d\nsource: db\n"
    task = load(tmp_path, text + "freeze: 15/04/2024\nsplit: {Val: 1 Jan 2024, test: 2024-03-01T01:00+02:00}", encoding)
    assert (task.entity, task.metric, task.hide, task.allow) == ("no", "average_precision", ["a.b"], [])
    assert (task.labels, task.source, task.horizon) == (tmp_path / "y.csv", str(tmp_path / "db"), "30 days")
    assert (task.freeze, task.split.test) == (datetime(2024, 4, 15), datetime(2024, 2, 29, 23))
    assert Task.model_validate_json(task.model_dump_json()) == task


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no settings"),
        ("entity: a\nlables: y.csv", "Did you mean 'labels'"),
        ("entity: a\nentity: b", "line 2: 'entity' is given twice"),
        ("entity: a\ndescription: Churn: who?", "line 2.*put quotes"),
        ("labels: y.csv", "`entity` is missing"),
        ("entity: a", "exactly one of"),
        ("entity: a\nlabels: y.csv\nsql: SELECT 1", "`labels` and `sql`"),
        ("entity: a\nlabels: y.csv\ntype: ranking", "`type` is 'ranking'.*'binary'"),
        ("entity: a\nlabels: y.csv\ntype: binary\nmetric: mae", "cannot score"),
        ("entity: a\nlabels: y.csv\nhorizon: 30", "`horizon`.*number and a unit"),
        ("entity: a\nlabels: y.csv\nfreeze: 03/04/2024", "`freeze`.*more than one day"),
        ("entity: a\nlabels: y.csv\nsplit: {val: 2024-01-01}", "`split.test` is missing"),
        (f"entity: orders\npredict: {CHURN}", "FOR EACH customers"),
    ],
)
def test_faults_name_the_file_and_the_key(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"task\.yaml.*{message}"):
        load(tmp_path, text)


def test_a_forecast_survives_json():
    task = Task.parse(f"{CHURN} WHERE country = 'UK'", cutoffs=[pd.Timestamp("2024-01-01")], horizon=timedelta(40))
    assert Task.model_validate_json(task.model_dump_json()) == task


def test_neither_a_dataframe_nor_a_password_is_written():
    task = Task(entity="a", labels=pd.DataFrame({"label": ["secret"]}), source="postgresql://me:secret@host/shop")
    assert "secret" not in task.model_dump_json()
    assert Task.model_validate_json(task.model_dump_json()).entity == "a"
