"""Numbers as text, padded text, respelled keys and repeated loads."""

import uuid

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import relforge
from relforge.database.connect import connect
from relforge.database.schema import ForeignKey, Schema, Table
from relforge.database.sources import server
from relforge.database.sources.files import read_table, write_table
from relforge.errors import InputError
from relforge.features.export.dialects import DIALECTS
from tests.database.loading import content, private_cache, query  # noqa: F401
from tests.database.test_sources_databases import SERVERS, listed, on, run, url  # noqa: F401

WEIGHTS = ["12.5", "30", "7.25", "81", "19", "44", "30", "62"]
MESSY = pd.DataFrame(
    {
        "weight": [*WEIGHTS, "< 5", ">2k", "not yet", " "],
        "count": [" 3", "4 ", ""] * 4,
        "size": ["S ", "\tM", "", "Gro\u0308ße", "X\u00a0L", "\\N"] * 2,
        "paid": ["true", "False"] * 6,
    }
)
LINKED = Schema(
    tables={
        "p": Table(primary_key=["k"]),
        "c": Table(foreign_keys=[ForeignKey(columns=["k"], references="p")]),
    }
)


def column(database, table, name):
    return [cell for (cell,) in query(database, f'SELECT "{name}" FROM raw.{table}')]


@on(*SERVERS, "sqlite")
def test_the_same_cells_read_alike_from_every_source(url, tmp_path):  # noqa: F811
    MESSY.to_sql("t", server.create_engine(sa.make_url(url)), index=False)
    MESSY.to_csv(tmp_path / "t.csv", index=False)
    MESSY.to_parquet(tmp_path / "t.parquet")
    first, *others = (connect(s, listed("t")) for s in (url, tmp_path / "t.csv", tmp_path / "t.parquet", {"t": MESSY}))
    assert column(first, "t", "weight") == [*map(float, WEIGHTS), 5, 2000, None, None]
    assert column(first, "t", "size")[:6] == ["S", "M", None, "Größe", "X L", None]
    assert all(content(other) == content(first) for other in others)


@pytest.mark.parametrize(
    "cells",
    [
        ["<=50K", ">50K"] * 9,
        ["1", "2", "3+", "other"] * 9,
        [*map(str, range(700, 740)), "R705"] * 2,
        [*map(str, range(40)), "unknown"],
        ["0-9", "10-19", "20-29", "30-39", "40-49", "<0", "50+"],
    ],
)
def test_classes_and_codes_are_not_made_numbers(cells):
    assert column(connect({"t": pd.DataFrame({"v": cells})}, listed("t")), "t", "v") == cells


def test_whole_numbers_survive_a_remark():
    cells = [*map(str, range(100, 400, 7)), "roughly 150", "65+"]
    assert column(connect({"t": pd.DataFrame({"v": cells})}, listed("t")), "t", "v")[-3:] == [394, None, 65]


def test_what_trained_is_read_again_and_a_lost_column_is_not():
    frames = {"t": pd.DataFrame({"rare": [*WEIGHTS * 3, "<1", "void"], "often": WEIGHTS + ["void"] * 18})}
    trained = connect(frames, listed("t"))
    types = {"t": content(trained)["t"][0]}
    assert set(types["t"].values()) == {"DOUBLE"}
    assert content(connect(frames, trained.schema, types=types)) == content(trained)
    few = connect({"t": pd.DataFrame({"rare": ["3", "void"], "often": "void"})}, trained.schema, types=types)
    assert query(few, "FROM raw.t") == [(3, None), (None, None)]
    with pytest.raises(InputError, match="'rare' must hold numbers"):
        connect({"t": frames["t"].assign(rare=frames["t"].often)}, trained.schema, types=types)


def test_a_run_saved_before_cleaning_reads_cells_as_stored():
    frames = {"p": pd.DataFrame({"k": ["ab"], "v": [" x"], "n": ["5"]}), "c": pd.DataFrame({"k": ["AB"]})}
    types = {"p": dict.fromkeys("kvn", "VARCHAR"), "c": {"k": "VARCHAR"}}
    tables = content(connect(frames, LINKED, types=types))
    assert (tables["p"][1], tables["c"][1]) == ([("ab", " x", "5")], [("AB",)])


def test_keys_of_text_stay_text():
    ids = [str(n) for n in range(1, 40)]
    database = connect({"shops": pd.DataFrame({"id": ids}), "sales": pd.DataFrame({"shop_id": ids * 2})})
    assert column(database, "shops", "id") == ids
    assert len(database.schema.relationships) == 1
    assert not database.schema.tables["shops"].cleaned


@pytest.mark.parametrize(
    ("keys", "written", "read"),
    [
        (["ab", "Cd  "], ["AB", " ab", "cd", "", "zz"], ["ab", "ab", "Cd  ", None, "zz"]),
        (["007", "010"], [7, 10, 11], ["007", "010", "11"]),
        (["7", "x"], ["7.0", "0007"], ["7", "7"]),
        (["ab", "AB", "cd"], ["AB", "Ab", "CD", "ab "], ["AB", "Ab", "CD", "ab"]),
        (["07", "7", "a"], ["007", "A"], ["007", "a"]),
    ],
)
def test_references_take_their_keys_spelling_where_that_is_unambiguous(keys, written, read):
    database = connect({"p": pd.DataFrame({"k": keys}), "c": pd.DataFrame({"k": written})}, LINKED)
    assert column(database, "c", "k") == read


def test_inference_finds_a_key_in_another_spelling():
    codes = [f"rm-{n}x" for n in range(30)]
    frames = {"rooms": pd.DataFrame({"a": codes}), "stays": pd.DataFrame({"b": [c.upper() for c in codes] * 3})}
    assert column(connect(frames), "stays", "b") == codes * 3


@pytest.fixture
def trips():
    rng = np.random.default_rng(1)
    starts = pd.Timestamp("2022-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 10**7, 120)), unit="s")
    return pd.DataFrame({"id": range(1, 121), "start": starts, "km": rng.random(120), "seats": rng.integers(1, 4, 120)})


@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize(
    "stamps", [None, (1, 2), ("f_01.csv", "f_02.csv"), (pd.Timestamp("2022-06-01"), pd.Timestamp("2022-06-02"))]
)
def test_rows_loaded_twice_count_once(trips, stamps, opaque):
    loads = [trips[:80], trips[50:]]
    if stamps:
        loads = [load.assign(x=stamp) for load, stamp in zip(loads, stamps, strict=True)]
    stored = pd.concat(loads).sample(frac=1, random_state=0)
    if opaque:
        stored.columns = [f"f{i}" for i in range(len(stored.columns))]
    key, declared = stored.columns[0], Schema(tables={"trips": Table(primary_key=[stored.columns[0]])})
    for database in (connect({"trips": stored}), connect({"trips": stored}, declared)):
        assert sorted(column(database, "trips", key)) == list(trips.id)
        assert database.schema.tables["trips"].primary_key == [key]
        if stamps:
            assert column(database, "trips", stored.columns[-1]).count(stamps[0]) == 80


@pytest.mark.parametrize("changed", ["km", "seats"])
def test_copies_that_disagree_are_refused_or_reported(trips, changed):
    stored = pd.concat([trips, trips[:9].assign(**{changed: trips[changed][:9] + 1})])
    with pytest.raises(InputError, match=f"id = 1.*differ in '{changed}'"):
        connect({"trips": stored}, Schema(tables={"trips": Table(primary_key=["id"])}))
    assert any("trips.id cannot be the primary key" in notice for notice in connect({"trips": stored}).notices)


def test_real_repeats_stay():
    members = pd.DataFrame({"id": range(1, 61)})
    dues = pd.DataFrame({"member_id": members.id, "fee": members.id % 7 + 0.5, "way": "card"})
    database = connect({"members": members, "dues": pd.concat([dues, dues[:25]])})
    assert len(column(database, "dues", "fee")) == 85


def test_snapshots_and_logs_are_no_copies(trips):
    months = [trips[["id", "start", "seats"]].assign(month=pd.Timestamp(2023, month, 1)) for month in (1, 2, 3)]
    months[2].loc[:9, "seats"] = 9
    log = pd.concat([trips] * 6).assign(seen=pd.date_range("2023-01-01", periods=720, freq="7h"))
    for stored in (pd.concat(months), log):
        assert len(column(connect({"trips": stored}), "trips", "id")) == len(stored)


def test_inert_text_reads_back(tmp_path):
    keys = ["-a1", "=b", "+c", "@d", "'-e", "'f", "g"]
    write_table(pd.DataFrame({"=k": keys}), tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv", {"=k": "VARCHAR"}).to_pydict() == {"=k": keys}


@on(*SERVERS)
def test_exported_sql_trims_as_the_loader_does(url):  # noqa: F811
    dialect = DIALECTS["postgres" if url.startswith("postgres") else "mysql"]
    pd.DataFrame({"v": [" a\u00a0b\t\n", " ", "c"]}).to_sql("t", server.create_engine(sa.make_url(url)), index=False)
    found = run(url, f"SELECT {dialect.trimmed.format(dialect.read['VARCHAR'].format('v'))} FROM t")
    assert [cell for (cell,) in found] == column(connect(url, listed("t")), "t", "v") == ["a b", None, "c"]


def test_a_run_on_respelled_keys_scores_alike_and_its_export_says_so(tmp_path):
    rng = np.random.default_rng(0)
    count, keys = rng.integers(1, 7, 150), pd.Series([f"k{n}" for n in range(150)])
    frames = {
        "users": pd.DataFrame({"id": keys, "upset": count + rng.normal(0, 0.7, 150) > 3.5}),
        "calls": pd.DataFrame({"user_id": keys.repeat(count).to_numpy()}),
    }
    loud = frames | {"calls": frames["calls"].assign(user_id=frames["calls"].user_id.str.upper())}
    trained = relforge.run(loud, "users.upset", tmp_path / "run", rounds=1)
    scores = trained.predict(loud, at="now")
    assert scores.prediction.nunique() > 2
    assert scores.equals(trained.predict(frames, at="now"))
    assert "CLEAN FIRST, or results differ: calls.user_id" in str(trained.export("postgres"))


@on("postgres")
def test_scoring_in_the_database_agrees_or_refuses(url, tmp_path):  # noqa: F811
    rng = np.random.default_rng(0)
    age, plan = rng.integers(18, 80, 300), rng.integers(0, 3, 300)
    users = pd.DataFrame({"id": range(300), "age": age.astype(str), "plan": np.take(["a ", "", " b"], plan)})
    users["left"] = age + 20 * plan + rng.normal(0, 8, 300) > 70
    users.to_sql("users", server.create_engine(sa.make_url(url)), index=False)
    trained = relforge.run(url, "users.left", tmp_path / "plain", rounds=1)
    assert trained.predict(url, at="now", in_database=True).equals(trained.predict(url, at="now"))
    run(url, "UPDATE users SET age = '<19' WHERE id = 1")
    with pytest.raises(InputError, match="age"):
        relforge.run(url, "users.left", tmp_path / "rough", rounds=1).predict(url, at="now", in_database=True)


@on("postgres")
def test_rows_hidden_by_a_policy_are_not_passed_off_as_all(url):  # noqa: F811
    role = f"reader_{uuid.uuid4().hex}"
    run(
        url,
        f"""CREATE ROLE {role} LOGIN PASSWORD 'pw';
        CREATE TABLE half AS SELECT generate_series(1, 4) AS n; CREATE TABLE whole AS SELECT * FROM half;
        CREATE VIEW through WITH (security_invoker) AS SELECT * FROM half;
        ALTER TABLE half ENABLE ROW LEVEL SECURITY; CREATE POLICY low ON half USING (n < 3);
        ALTER TABLE whole ENABLE ROW LEVEL SECURITY; CREATE POLICY everything ON whole USING (true);
        GRANT SELECT ON half, whole, through TO {role}""",
    )
    reader = sa.make_url(url).set(username=role, password="pw").render_as_string(hide_password=False)
    try:
        for table in ("half", "through"):
            with pytest.raises(InputError, match=f"'{table}' has row-level security.*row_security=on"):
                connect(reader, listed(table))
        accepted = connect(f"{reader}?row_security=on", listed("half"))
        assert column(accepted, "half", "n") == [1, 2]
        assert "row-level security" in accepted.notices[0]
        assert len(column(connect(reader, listed("whole")), "whole", "n")) == 4
        assert len(column(connect(url, listed("half")), "half", "n")) == 4
    finally:
        run(url, f"DROP OWNED BY {role}; DROP ROLE {role}")


@on("sqlite")
def test_a_driver_need_not_list_isolation_levels(url, monkeypatch):  # noqa: F811
    run(url, "CREATE TABLE t (n int); INSERT INTO t VALUES (3)")
    monkeypatch.setattr(server, "_DIALECTS", {})
    unlisted = sa.engine.interfaces.Dialect.get_isolation_level_values
    monkeypatch.setattr(sa.dialects.sqlite.dialect, "get_isolation_level_values", unlisted)
    assert column(connect(url, listed("t")), "t", "n") == [3]
