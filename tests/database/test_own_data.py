"""Data as people have it: parts of Parquet, views, references to unique columns, tables without a key."""

import sqlite3
from contextlib import closing
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import relforge
from relforge.database.connect import connect
from relforge.database.engine import Engine
from relforge.database.schema import ForeignKey, Schema, Table
from relforge.database.visibility import Timeline, Visibility
from relforge.errors import InputError
from relforge.runs.inspection import inspect
from relforge.tasks.task import Task
from tests.database.loading import private_cache, query, write  # noqa: F401


def save(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, use_deprecated_int96_timestamps=True)


def sqlite(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


def test_a_folder_of_parts_is_one_table(tmp_path):
    never = datetime(9999, 12, 31)
    save(tmp_path / "orders/day=2024-01-02/zip=007/part-00000.snappy.parquet", id=pa.array([1], pa.int32()))
    save(tmp_path / "orders/day=2024-01-03/zip=__HIVE_DEFAULT_PARTITION__/a.parquet", id=[2], until=[never])
    save(tmp_path / "orders/_temporary/part-00001.parquet", id=[3])
    (tmp_path / "orders/_SUCCESS").touch()
    save(tmp_path / "users/part-0.parquet", id=[1])
    save(tmp_path / "users/part-1.parquet", id=[2])
    save(tmp_path / "backup/users_2023.parquet", id=[1])
    database = connect(tmp_path)
    assert list(database.files) == ["orders", "users"]
    assert query(database, "SELECT id, day, zip, until FROM raw.orders ORDER BY id") == [
        (1, datetime(2024, 1, 2), "007", None),
        (2, datetime(2024, 1, 3), None, never),
    ]
    assert query(connect(tmp_path / "users"), "FROM raw.users") == [(1,), (2,)]
    save(tmp_path / "users/part-2.parquet", id=[3])
    assert query(connect(tmp_path), "SELECT count(*) FROM raw.users") == [(3,)]


def test_parts_that_disagree_or_hold_deleted_rows_are_refused(tmp_path):
    save(tmp_path / "a/part-0.parquet", id=[1])
    save(tmp_path / "a/part-1.parquet", id=["x"])
    with pytest.raises(InputError, match=r"parts of .*a disagree"):
        connect(tmp_path)
    (tmp_path / "a/_delta_log").mkdir()
    for source in (tmp_path, tmp_path / "a"):
        with pytest.raises(InputError, match="deleted rows"):
            connect(source)


def test_a_view_is_read_when_the_task_or_the_list_names_it(tmp_path):
    file = sqlite(
        tmp_path / "a.db", "CREATE TABLE t (id int); CREATE VIEW v AS SELECT 1 a; CREATE VIEW w AS SELECT 1 b"
    )
    task = Task.parse("COUNT(V.*, 0, 30, days) FOR EACH t")
    assert list(connect(file, mentioned=task.mentioned).files) == ["t", "v"]
    assert list(connect(file, tables=["*", "w"]).files) == ["t", "w"]


BY_EMAIL = """CREATE TABLE users (id int PRIMARY KEY, email text);
CREATE TABLE tickets (id int PRIMARY KEY, sender text REFERENCES users (EMAIL));
INSERT INTO tickets VALUES (1, 'a'), (2, 'a'), (3, 'z'); INSERT INTO users VALUES (1, 'a'), (2, NULL), (3, NULL)"""


def test_a_declared_reference_to_a_unique_column(tmp_path):
    database = connect(sqlite(tmp_path / "a.db", BY_EMAIL))
    assert [(link.columns, link.key) for link in database.schema.relationships] == [(("sender",), ("email",))]
    assert [(link.links, link.orphans) for link in inspect(database).relationships] == [(2, 1)]
    repeated = sqlite(tmp_path / "b.db", BY_EMAIL + ", (4, 'a')")
    assert not connect(repeated).schema.relationships
    assert any("users.email" in notice for notice in connect(repeated).notices)
    with pytest.raises(InputError, match="2 rows with email = a"):
        connect(repeated, database.schema)


def test_a_reference_to_a_unique_column_is_never_taken_for_the_primary_key():
    noon = datetime(2024, 1, 1, 12)
    frames = {
        "cards": pd.DataFrame({"id": [1, 2], "number": [2, 1], "at": noon}),
        "payments": pd.DataFrame({"id": [1], "card": [1], "at": noon}),
    }
    link = ForeignKey(columns=["card"], references="cards", key=["number"])
    tables = {name: Table(primary_key=["id"], time="at") for name in frames}
    tables["payments"].foreign_keys = [link]
    with closing(Engine(connect(frames, Schema(tables=tables)))) as engine:
        timeline = Timeline(engine, Visibility(entity="payments", timed=True, own_time=True))
        seen = engine.rows(f"SELECT c.id FROM raw.payments AS e, ({timeline.snapshot('cards', 'e.at', 'e')}) AS c")
    assert (1,) not in seen


def test_a_run_joins_through_an_inferred_unique_column(tmp_path):
    rng = np.random.default_rng(0)
    count = rng.integers(1, 7, 200)
    users = pd.DataFrame({"id": range(200), "email": [f"u{i}@example.org" for i in range(200)]})
    frames = {
        "users": users.assign(upset=count + rng.normal(0, 0.7, 200) > 3.5),
        "tickets": pd.DataFrame({"user_email": users.email.repeat(count).to_numpy()}),
        "logins": pd.DataFrame({"user_id": rng.integers(0, 200, 300)}),
    }
    run = relforge.run(frames, "users.upset", tmp_path / "run", rounds=1)
    assert run.manifest.database.tables["tickets"].foreign_keys[0].key == ["email"]
    scores = run.predict(frames, rows=users[["id"]]).prediction
    assert scores[count > 4].mean() > scores[count < 3].mean() + 0.3


def test_a_plain_file_is_predicted_by_row_number_and_another_scored(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(18, 80, 300), "plan": rng.choice(["a", "b", "c"], 300)})
    frame["left"] = frame.age + rng.normal(0, 8, 300) > 50
    frame.to_csv(tmp_path / "My export-1.csv", index=False)
    run = relforge.run(tmp_path / "My export-1.csv", "left", tmp_path / "run", rounds=1)
    (tmp_path / "new.csv").write_text("age,plan\n79,a\n19,a\n79,a\n")
    scored = run.predict(tmp_path / "new.csv", at="now")
    assert scored["_row"].tolist() == [1, 2, 3]
    assert scored.prediction[0] == scored.prediction[2] > 0.5 > scored.prediction[1]


def test_a_files_name_is_the_entity_only_when_the_query_names_none():
    queries = ["left", "users.left", "left FOR EACH users"]
    assert [Task.parse(query, on="shop.xlsx").entity for query in queries] == ["shop", "users", "users"]


def test_only_the_entity_is_numbered_and_only_where_rows_have_an_order(tmp_path):
    rows = [(i % 7, i % 2) for i in range(60)]
    text = "x,y\n" + "".join(f"{x},{y}\n" for x, y in rows)
    database = connect(write(tmp_path, a=text, b=text), Schema(tables={"a": Table(), "b": Table()}))
    assert [table.primary_key for table in inspect(database, Task.parse("a.y")).tables] == [["_row"], []]
    file = sqlite(tmp_path / "a.db", f"CREATE TABLE a (x int, y int); INSERT INTO a VALUES {str(rows)[1:-1]}")
    with pytest.raises(InputError, match="a has no primary key"):
        inspect(connect(file), Task.parse("a.y"))
