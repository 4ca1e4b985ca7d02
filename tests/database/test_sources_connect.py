import subprocess
import sys
from datetime import datetime
from decimal import Decimal

import pandas as pd
import pytest

from relforge.database.connect import connect
from relforge.database.schema import ForeignKey, Schema, Table
from relforge.database.schema_file import read_schema, write_schema
from relforge.database.sources import cache
from relforge.errors import InputError
from tests.database.loading import content, private_cache, query, write  # noqa: F401

LINKED = "tables:\n  p: {primary_key: [id]}\n  c: {foreign_keys: [{columns: [p], references: p}]}\n"
JOIN = "SELECT p.id, c.n FROM raw.p JOIN raw.c ON c.p = p.id ORDER BY ALL"


@pytest.mark.parametrize(
    ("parents", "children", "joined"),
    [
        ("7\n8", "7.0,1\n7.5,2\nx,3", [(7, 1)]),
        ("007\n7", "7,1", [("7", 1)]),
        ("1.10\nA", "1.10,1", [("1.10", 1)]),
        ("9007199254740992\n9007199254740993", "9007199254740993,1\n,2", [(2**53 + 1, 1)]),
    ],
)
def test_foreign_keys_take_their_parents_type(tmp_path, parents, children, joined):
    database = connect(write(tmp_path, p=f"id\n{parents}", c=f"p,n\n{children}", schema=LINKED))
    assert query(database, JOIN) == joined
    tables = content(database)
    assert tables["c"][0]["p"] == tables["p"][0]["id"]


def test_dataframes(tmp_path):
    frames = {
        "p": pd.DataFrame({"at": ["2024-01-02", None], "mixed": [1, "a"]}, pd.Index([7, 8], name="id")),
        "c": pd.DataFrame(
            {"p": [7.0, None], "n": [1, 2], "none": None, "doc": [{}, {"a": 1}], "bin": pd.cut([1, 2], 2)}
        ),
    }
    database = connect(frames, write(tmp_path, schema=LINKED) / "schema.yaml")
    assert query(database, JOIN) == [(7, 1)]
    assert content(database)["p"][1] == [(7, datetime(2024, 1, 2), "1"), (8, None, "a")]


@pytest.mark.parametrize(("ids", "message"), [("1,a\n2,b\n2,c", "'p' has 2 rows.*id = 2"), (",a", "id = NULL")])
def test_a_bad_primary_key_is_refused(tmp_path, ids, message):
    with pytest.raises(InputError, match=message):
        connect(write(tmp_path, p=f"id,x\n{ids}", c="p\n1", schema=LINKED))


def test_odd_names_are_kept(tmp_path):
    names = ["distance, km", "a[b]", "a b", "a_b", "2B", "цена", 'a"b', "{0}", "<v>"]
    pd.DataFrame([["1,5"] * len(names)], columns=names).to_csv(tmp_path / "order.csv", index=False)
    types, rows = content(connect(tmp_path, Schema(tables={"order": Table(primary_key=['a"b'])})))["order"]
    assert (list(types), rows) == (names, [(1.5,) * len(names)])


def test_the_date_order_can_be_set_without_giving_up_inference(tmp_path):
    database = connect(write(tmp_path, t="id,created_at\n1,03/04/2024\n", schema="date_order: day first"))
    assert query(database, "SELECT created_at FROM raw.t") == [(datetime(2024, 4, 3),)]
    assert database.schema.tables["t"].primary_key == ["id"]


def test_an_ignored_column_cannot_stop_the_load(tmp_path):
    write(tmp_path, t="a,b\n03/04/2024,2024-01-02\n", schema="tables: {t: {ignore: [a, b]}}")
    assert query(connect(tmp_path), "FROM raw.t") == [("03/04/2024", datetime(2024, 1, 2))]


def test_later_data_is_read_as_the_first_was(tmp_path):
    first = connect(write(tmp_path, t="zip,n,day,x\nA1,1,15/04/2024,1.5\n"), Schema(tables={"t": Table(ignore=["x"])}))
    types = {"t": content(first)["t"][0]}
    later = connect(write(tmp_path, t="ZIP,N,Day\n10,,03/04/2024\n"), first.schema, types=types)
    assert content(later)["t"] == (
        {"zip": "VARCHAR", "n": "BIGINT", "day": "TIMESTAMP"},
        [("10", None, datetime(2024, 4, 3))],
    )
    with pytest.raises(InputError, match=r"'n' must hold whole numbers.*trained.*'many'"):
        connect(write(tmp_path, t="zip,n,day\n1,many,\n"), first.schema, types=types)
    with pytest.raises(InputError, match="'zip' must hold text"):
        connect({"t": pd.DataFrame({"zip": [10]})}, first.schema, types=types)


def test_empty_tables_load(tmp_path):
    schema = LINKED.replace("c: {", "c: {time: at, ")
    tables = content(connect(write(tmp_path, p="id\n1\n", c="p,at,x\n", schema=schema)))
    assert tables["c"] == ({"p": "BIGINT", "at": "TIMESTAMP", "x": "VARCHAR"}, [])


def test_parquet_is_used_in_place_unless_it_needs_converting(tmp_path):
    pd.DataFrame({"id": [1]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"at": ["2024-01-02"], "id": [Decimal(2**53 + 1)]}).to_parquet(tmp_path / "b.parquet")
    database = connect(write(tmp_path, schema="tables: {a: {primary_key: ID}, b: {time: at}}"))
    assert database.files["a"] == tmp_path / "a.parquet"
    assert database.schema.tables["a"].primary_key == ["id"]
    assert query(database, "FROM raw.b") == [(datetime(2024, 1, 2), 2**53 + 1)]


def test_a_path_is_never_a_pattern(tmp_path):
    for n, name in enumerate(["a1", "a[1]"]):
        pd.DataFrame({"n": [n]}).to_parquet(tmp_path / f"{name}.parquet")
    assert query(connect(tmp_path, Schema(tables={"a[1]": Table()})), 'FROM raw."a[1]"') == [(1,)]


def test_a_relbench_folder(tmp_path):
    (tmp_path / "db").mkdir()
    pd.DataFrame({"id": [1], "boss": [1], "at": [datetime(2024, 1, 1)]}).to_parquet(tmp_path / "db" / "t.parquet")
    (tmp_path / "manifest.yaml").write_text("name: x\ntables: {t: {pkey: id, time_col: at, fkeys: {boss: t}}}")
    link = ForeignKey(columns=["boss"], references="t")
    expected = Table(primary_key=["id"], kind="events", time="at", foreign_keys=[link])
    assert connect(tmp_path).schema.tables == {"t": expected}


def test_a_table_keeps_the_parent_that_dates_it(tmp_path):
    schema = LINKED.replace("[id]", "[id], time: at") + "  other:\n"
    write(tmp_path, p="id,at\n1,2024-01-01", c="p\n1", schema=schema)
    assert list(connect(tmp_path, tables=["C"]).files) == ["p", "c"]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("p: {primary_keys: [id]}", "Did you mean 'primary_key'"),
        ("pp: {}", "no table 'pp'. Did you mean 'p'"),
        ("p: {ignore: [nam]}", "`ignore` of table 'p'.*'nam'. Did you mean 'name'"),
        ("p: {time: name}", "'name' must hold dates or times, but has 'Ann'"),
        ("p: {known_at: {name: id}}", "'id' must hold dates"),
        ("p: {foreign_keys: [{columns: id, references: q}]}", "unlisted table 'q'"),
        ("p: {foreign_keys: [{columns: id, references: p}]}", "no `primary_key`"),
        ("p: {primary_key: id, foreign_keys: [{columns: [id, name], references: p}]}", "one column for each"),
    ],
)
def test_a_wrong_schema_is_explained(tmp_path, schema, message):
    with pytest.raises(InputError, match=message):
        connect(write(tmp_path, p="id,name\n1,Ann", schema=f"tables:\n  {schema}"))


def test_a_written_schema_reads_back(tmp_path):
    schema = Schema(tables={"no": Table(primary_key=["007", "a: b"], date_order="day_first"), "null": Table()})
    write_schema(schema, tmp_path / "s.yaml")
    assert read_schema(tmp_path / "s.yaml") == schema


def test_the_cache_is_private_fresh_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SETTLE_SECONDS", -1)
    read = []
    write(tmp_path, t="n\n1", schema="tables: {t: }")
    first = connect(tmp_path)
    again = connect(tmp_path, progress=lambda *step: read.append(step))
    assert (content(again), read) == (content(first), [])
    assert all(folder.stat().st_mode & 0o077 == 0 for folder in cache.cache_folder().iterdir())

    monkeypatch.setattr(cache, "MAX_BYTES", 0)
    changed = connect(write(tmp_path, t="n\n22"), progress=lambda *step: read.append(step))
    assert (query(changed, "FROM raw.t"), read[-1]) == ([(22,)], ("t", 1, 1))
    assert not list(cache.cache_folder().glob("*/*.parquet"))
    assert query(first, "FROM raw.t") == [(1,)]


def test_another_process_clears_only_what_dead_ones_left(tmp_path):
    mine = connect(write(tmp_path, t="n\n1", schema="tables: {t: }"))
    spaces = mine.files["t"].parents[1]
    (spaces / "process-dead").mkdir()
    subprocess.run([sys.executable, "-c", "import relforge.database.sources.cache as c; c.new_file()"], check=True)
    assert list(spaces.glob("process-*")) == [mine.files["t"].parent]
    assert query(mine, "FROM raw.t") == [(1,)]
