"""Spark against DuckDB, on one small shop. These tests are in one file so that they share one session.

RELFORGE_TEST_SPARK names another master, or a Spark Connect URL on this machine.
"""

import os
import shutil
import sys
from contextlib import closing
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

import relforge
from relforge.cli import main
from relforge.database.links import link_facts
from relforge.database.profile import profile
from relforge.database.visibility import Timeline, Visibility
from relforge.engines import open_computer, open_engine, open_worker
from relforge.errors import InputError, QueryError
from relforge.features.feature import Feature
from relforge.features.library.catalog import Catalog
from relforge.features.values import Bag
from relforge.runs.checks.spellings import respell
from relforge.spark.engine import SparkEngine
from relforge.tasks.prepare import prepare

pyspark = pytest.importorskip("pyspark.sql")
pytestmark = [
    pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java"),
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas"),
]

CUSTOMERS, ORDERS = 120, 1500
CUTOFFS = pd.to_datetime(["2024-03-01", "2024-04-01", "2024-05-01", "2024-06-01"])
SCHEMA = """
tables:
  customers: {primary_key: [Id]}
  orders:
    primary_key: [id]
    time: placed
    foreign_keys: [{columns: [customer], references: customers}]
    known_at: {stars: rated}
"""
TASK = "{entity: customers, labels: labels.csv, horizon: 20 days, split: {val: 2024-05-01, test: 2024-06-01}}"


@pytest.fixture(scope="module", autouse=True)
def spark(tmp_path_factory):
    """In an odd time zone, on which nothing may depend. The other settings only save time."""
    master = os.environ.get("RELFORGE_TEST_SPARK", "local[2]")
    java = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    builder = pyspark.SparkSession.Builder().config(
        map={"spark.remote": master}
        if master.startswith("sc://")
        else {
            "spark.master": master,
            "spark.ui.enabled": False,
            "spark.driver.extraJavaOptions": java,
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELFORGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        for name in ("RELFORGE_LLM", "RELFORGE_SPARK_MASTER"):
            patch.delenv(name, raising=False)
        session = builder.getOrCreate()
        quick = {"shuffle.partitions": "2", "adaptive.enabled": "false", "codegen.wholeStage": "false"}
        for name, value in (quick | {"session.timeZone": "Asia/Kathmandu"}).items():
            session.conf.set(f"spark.sql.{name}", value)
        yield session
        session.stop()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The label follows the mean discount of a customer's past orders."""
    folder, rng = tmp_path_factory.mktemp("shop [1]"), np.random.default_rng(0)
    placed = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 200 * 4, ORDERS) * 6, "h")
    customers = pd.DataFrame({"Id": range(CUSTOMERS), "home town": rng.choice(["Oslo", "oslo", "Łódź"], CUSTOMERS)})
    orders = pd.DataFrame(
        {
            "id": range(ORDERS),
            # Fractions, as pandas makes of a key with gaps.
            "customer": np.append(rng.integers(0, CUSTOMERS - 3, ORDERS - 1), np.nan),
            "placed": placed.tz_localize("UTC").as_unit("us"),
            "discount": np.append([np.inf, np.nan], rng.normal(size=ORDERS - 2).round(2)),
            "rated": (placed + pd.to_timedelta(rng.integers(1, 500, ORDERS), "h")).as_unit("us"),
            "stars": rng.integers(1, 6, ORDERS),
        }
    )
    write(folder / "db", customers, orders)
    (folder / "task.yaml").write_text(TASK)
    finite = orders[2:-1].astype({"customer": int})
    means = {c: finite[placed[2:-1] <= c].groupby("customer").discount.mean() for c in CUTOFFS}
    (pd.concat(means, names=["cutoff", "Id"]) > 0).astype(int).rename("label").to_csv(folder / "labels.csv")
    return folder


def write(folder, customers, orders):
    folder.mkdir()
    customers.to_parquet(folder / "customers.parquet", index=False)
    orders.to_parquet(folder / "orders.parquet", index=False)
    (folder / "schema.yaml").write_text(SCHEMA)
    return folder


def read(home):
    return (pd.read_parquet(home / "db" / f"{name}.parquet") for name in ("customers", "orders"))


@pytest.fixture(scope="module")
def engines(home):
    on_duckdb, on_spark = (relforge.connect(source) for source in (home / "db", relforge.Spark(home / "db")))
    with closing(open_engine(on_duckdb)) as first, closing(open_engine(on_spark)) as second:
        yield first, second


@pytest.fixture(scope="module")
def collected():
    """The shape of each result that reached the driver during the run."""
    return []


@pytest.fixture(scope="module")
def run(home, collected):
    collect = SparkEngine.collect

    def watched(*arguments):
        collected.append((result := collect(*arguments)).shape)
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SparkEngine, "collect", watched)
        command = ["run", home / "db", "--task", home / "task.yaml", "--rounds", 1, "--out", home / "run"]
        assert main([*map(str, command), "--engine", "spark"]) == 0
    return relforge.load(home / "run")


def test_a_run_scores_as_on_duckdb_and_collects_no_table(home, run, collected, tmp_path):
    expected = relforge.run(home / "db", home / "task.yaml", tmp_path, rounds=1)
    assert run.result.test == pytest.approx(expected.result.test, abs=0.005)
    assert run.result.test > 0.9 > run.result.baseline_test
    assert run.manifest.engine == "spark"
    # The largest results are the task's rows, and the number of orders in each hour.
    assert CUSTOMERS < max(rows for rows, _ in collected) < ORDERS / 2
    with pytest.raises(InputError, match="the engine changed"):
        relforge.run(home / "db", home / "task.yaml", run.folder, rounds=1, resume=True)


def test_executors_score_as_duckdb_does_whatever_the_future_holds(home, run, tmp_path):
    customers, orders = read(home)
    cutoff = CUTOFFS[1]
    orders.loc[orders.placed > cutoff.tz_localize("UTC"), "discount"] = 1000
    orders.loc[orders.rated > cutoff, "stars"] = -50
    changed = relforge.Spark(write(tmp_path / "db", customers, orders))
    rows = pd.DataFrame({"Id": [*range(CUSTOMERS - 1, -1, -1), 7, 999], "cutoff": cutoff})
    pd.testing.assert_frame_equal(run.features(changed, rows), run.features(home / "db", rows), atol=1e-6)
    scored = run.distributed(changed, at=cutoff, explain=True)
    expected = run.predict(home / "db", at=cutoff, explain=True)
    pd.testing.assert_frame_equal(pd.concat(scored.frames(), ignore_index=True), expected, atol=1e-6)
    source, features = scored.drift.iloc[0], scored.drift.iloc[1:].reset_index(drop=True)
    assert (source.feature, source.drifted) == ("orders.stars", True)
    pd.testing.assert_frame_equal(features, run.drift(home / "db", at=cutoff))


def test_spark_refuses_a_stale_feed_and_reads_new_spellings(home, run):
    source = relforge.Spark(home / "db")
    with pytest.raises(InputError, match="orders stops on"):
        run.predict(source, at="2040-01-01")
    with closing(open_engine(relforge.connect(source))) as engine:
        respell(engine, {"customers": {"home town": ["Oslo", "oslo", "ŁÓDŹ"]}})
        assert set(engine.frame('SELECT "home town" AS t FROM raw.customers').t) == {"Oslo", "oslo", "ŁÓDŹ"}


def test_predictions_for_a_catalog_go_to_a_file_and_a_new_table(home, run, spark, tmp_path, capsys):
    spark.sql("CREATE DATABASE shop")
    try:
        for name in ("customers", "orders"):
            shutil.copy(home / "db" / f"{name}.parquet", tmp_path)
            spark.catalog.createTable(f"shop.{name}", str(tmp_path / f"{name}.parquet"), "parquet")
        tested = run.folder / "predictions.parquet"
        command = ["predict", run.folder, "catalog:shop", "--engine", "spark", "--rows", tested]
        command = [*map(str, command), "--out", str(tmp_path / "scores.csv"), "--write-table", "scores"]
        assert main(command) == 0
        expected = pd.read_parquet(tested)
        assert list(pd.read_csv(tmp_path / "scores.csv").prediction) == pytest.approx(expected.prediction, abs=1e-6)
        stored = spark.table("shop.scores").toArrow().to_pandas().sort_values("Id", ignore_index=True)
        pd.testing.assert_frame_equal(stored, expected, atol=1e-6)
        assert main(command) == 2
        assert "does not replace it" in capsys.readouterr().err
    finally:
        spark.sql("DROP DATABASE shop CASCADE")


@pytest.mark.parametrize(
    "task",
    [
        {"predict": "SUM(orders.stars, 0, 30, days) > 5", "where": "COUNT(orders.*, -30, 0, days) > 0"},
        {"predict": "customers.`home town` STATIC"},
        {"sql": "SELECT customers.Id, \"home town\" = 'Oslo' AS label FROM customers", "hide": ["customers.home town"]},
    ],
    ids=["forecast", "column", "sql"],
)
def test_labels_are_those_of_duckdb(engines, task):
    expected, found = (prepare(engine, relforge.Task(entity="customers", **task)) for engine in engines)
    pd.testing.assert_frame_equal(found.rows, expected.rows)
    assert (list(found.labels), list(found.split)) == (list(expected.labels), list(expected.split))
    assert (found.visibility, found.notices) == (expected.visibility, expected.notices)


def test_the_labels_of_a_very_long_column_are_sampled_on_spark(engines, monkeypatch):
    monkeypatch.setattr(SparkEngine, "most_labels", 100)
    examples = prepare(engines[1], relforge.Task(entity="customers", predict="customers.`home town` STATIC"))
    assert len(examples.rows) == 100
    assert "Took a random 100" in " ".join(examples.notices)


def timelines(engines):
    return [Timeline(engine, Visibility(entity="customers", timed=True)) for engine in engines]


def test_profiles_are_those_of_duckdb(engines):
    expected, found = (profile(timeline, CUTOFFS[2].to_pydatetime()) for timeline in timelines(engines))
    for table in expected:
        for name, column in expected[table].columns.items():
            assert asdict(found[table].columns[name]) == asdict(column) | {"mean": pytest.approx(column.mean)}


def test_orphans_are_counted_as_on_duckdb(engines):
    def facts(timeline):
        (link,) = timeline.relationships
        to_dated_rows = replace(link, columns=("stars",), parent="orders", key=("id",))
        return link_facts(timeline, link), link_facts(timeline, to_dated_rows)

    expected, found = map(facts, timelines(engines))
    assert found == expected


def test_the_statistics_of_the_library_are_those_of_duckdb(engines):
    def ask(timeline):
        catalog = Catalog(timeline, {}, CUTOFFS[0].to_pydatetime(), None, 1, 1, "binary", [])
        (link,) = timeline.relationships
        return catalog.quantiles("orders", "discount"), catalog.meet(link, link)

    expected, found = map(ask, timelines(engines))
    assert found == expected
    numbers = "SELECT a.id * 40.5 + b.id AS v FROM raw.orders AS a JOIN raw.orders AS b ON b.id < 41"
    expected, found = (engine.quantiles(f"SELECT v::DOUBLE AS v FROM ({numbers})", [0.12, 0.8]) for engine in engines)
    assert found == expected, "exact, also among more values than Spark's estimate keeps"


NEIGHBOURS = 'FROM orders AS o JOIN customers AS c ON c.Id = o.customer WHERE c."home town" = entity."home town"'
BY_STARS = f"{NEIGHBOURS} AND o.stars IS NOT NULL GROUP BY o.stars"
TOTALS = "SELECT count(*) AS n, count(o.discount) AS known, sum(o.discount) AS total, avg(o.discount) AS mean"
SHARED = [
    f"{TOTALS} {NEIGHBOURS} AND o.placed > $as_of - INTERVAL '7' DAY AND o.placed <= $as_of - INTERVAL '1' DAY",
    f"{TOTALS} FROM orders AS o WHERE o.placed >= $as_of - INTERVAL '6' HOUR AND o.placed < $as_of",
    f"SELECT avg(o.stars) AS stars, max(o.rated) AS last, min(o.discount) AS low {NEIGHBOURS} AND o.rated IS NOT NULL",
    f"SELECT max(o.stars) AS best, median(o.discount) AS middle {NEIGHBOURS} AND o.placed > $as_of - INTERVAL '2' DAY",
]


def test_keys_that_many_rows_share_give_the_values_of_duckdb(engines):
    """Cutoffs fall on the events' own times, so that each end of a window is tested."""
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(200) % 60 * 18, "h")
    rows = pd.DataFrame({"Id": np.arange(200) % (CUSTOMERS + 5), "cutoff": moments})
    features = [Feature(name=f"f{i}", sql=sql) for i, sql in enumerate(SHARED)]
    features.append(Feature(name="bag", sql=f"SELECT o.stars AS item, count(*) AS n {BY_STARS}", kind="bag"))
    assert_same_values(timelines(engines), features, rows)


def test_training_labels_are_read_out_of_fold_as_on_duckdb(engines):
    rows = pd.DataFrame({"Id": range(CUSTOMERS)})
    labelled = 'FROM customers AS c JOIN training_labels AS l ON l.Id = c.Id WHERE c."home town" = entity."home town"'
    feature = Feature(name="f", sql=f"SELECT count(*) FILTER (WHERE l.label = 'b') AS n {labelled}")
    static = [Timeline(engine, Visibility(entity="customers")) for engine in engines]
    assert_same_values(static, [feature], rows, rows[:90].assign(label=["a", "b", "c"] * 30))


def assert_same_values(timelines, features, rows, labels=None):
    outcomes = []
    for timeline in timelines:
        with open_computer(timeline, rows, labels) as computer:
            outcomes.append(computer.compute(features))
    for feature in features:
        expected, found = (outcome[feature.id] for outcome in outcomes)
        assert not isinstance(found, QueryError), found
        for name, column in expected.items():
            if isinstance(column, Bag):
                assert list(found[name].items) == list(column.items)
                assert (found[name].amounts != column.amounts).nnz == 0 < column.amounts.nnz
            else:
                assert len(np.unique(column)) > 2
                np.testing.assert_allclose(found[name], column, atol=1e-5, err_msg=feature.sql)


def test_written_sql_fails_alone_and_sees_only_the_past(engines):
    timeline, rows = timelines(engines)[1], pd.DataFrame({"Id": range(9), "cutoff": CUTOFFS[0]})
    own = "FROM orders AS o WHERE o.customer = entity.Id"
    with closing(open_worker(timeline, rows, 60, 1)) as worker:
        for sql, reason in {
            f"SELECT o.discount {own}": "several rows",
            f"SELECT entropy(o.stars) AS e {own}": "Spark cannot run it",
            f"SELECT max(o.id + 9223372036854775807) AS big {own}": "ARITHMETIC_OVERFLOW",
        }.items():
            assert reason in str(worker.compute(Feature(name="f", sql=sql, origin="model")))
        latest = worker.query("SELECT max(placed) AS latest FROM orders", CUTOFFS[0].to_pydatetime(), 5)
        assert CUTOFFS[0] - pd.Timedelta(days=1) < latest["latest"][0].as_py() <= CUTOFFS[0]
        tables = " CROSS JOIN ".join(f"orders AS {alias}" for alias in "abc")
        endless = worker.query(f"SELECT sum(a.id * b.id + c.id) AS s FROM {tables}", None, 5, deadline=0)
        assert "ran too long" in str(endless)


def test_a_step_that_would_copy_a_table_is_refused(engines):
    with pytest.raises(InputError, match="copy tables out of Spark"):
        engines[1].execute("CREATE TABLE copied AS SELECT * FROM raw.orders")


def test_a_table_may_be_a_partitioned_folder(home, tmp_path):
    customers, orders = read(home)
    (write(tmp_path / "db", customers, orders) / "orders.parquet").unlink()
    orders.to_parquet(tmp_path / "db" / "orders", partition_cols=["stars"], index=False)
    with closing(open_engine(relforge.connect(relforge.Spark(tmp_path / "db")))) as engine:
        assert engine.rows("SELECT count(*), sum(stars) FROM raw.orders") == [(ORDERS, orders.stars.sum())]


def test_tables_without_a_kind_get_the_accounts_of_duckdb(home, tmp_path):
    customers, orders = read(home)
    orders.loc[:50, "rated"] = pd.Timestamp("9999-12-31")
    folder = write(tmp_path / "db", customers, orders)
    months = pd.date_range("2024-01-01", periods=6, freq="MS", unit="us")
    tables = {
        "lines": pd.DataFrame({"order": orders.id.repeat(2)}),
        "complaints": pd.DataFrame({"customer": list(range(40)) * 3}),
        "bills": pd.DataFrame({"customer": customers.Id}).merge(pd.DataFrame({"month": months}), "cross"),
    }
    for name, rows in tables.items():
        rows.to_parquet(folder / f"{name}.parquet", index=False)
    more = """
  lines: {foreign_keys: [{columns: [order], references: orders}]}
  complaints: {foreign_keys: [{columns: [customer], references: customers}]}
  bills: {time: month, foreign_keys: [{columns: [customer], references: customers}]}
"""
    (folder / "schema.yaml").write_text(SCHEMA + more)
    schema = relforge.connect(relforge.Spark(folder)).schema
    assert [schema.tables[name].kind for name in tables] == ["items", "unknown", "totals"]
    assert schema.tables["orders"].derived["rated"].missing
    assert schema == relforge.connect(folder).schema


def test_text_is_trimmed_and_a_respelled_key_is_refused(home, tmp_path):
    customers, orders = read(home)
    customers = customers.assign(Id="k" + customers.Id.astype(str), note=" a\u00a0b\t")
    orders = orders.assign(customer=orders.customer.map("k{:.0f}".format))
    with closing(open_engine(relforge.connect(relforge.Spark(write(tmp_path / "a", customers, orders))))) as engine:
        assert engine.rows("SELECT DISTINCT note FROM raw.customers") == [("a b",)]
    with pytest.raises(InputError, match=r"'customer' has 'K.*letter case"):
        loud = orders.assign(customer=orders.customer.str.upper())
        relforge.connect(relforge.Spark(write(tmp_path / "b", customers, loud)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda orders: orders.assign(id=orders.id.clip(1)), "'orders' has 2 rows with the primary key id = 1"),
        (lambda orders: orders.astype({"placed": str}), "'placed' must hold dates or times"),
        (lambda orders: orders.assign(rated=orders.rated.dt.as_unit("ns")), "'orders' .* microseconds"),
        (lambda orders: orders.drop(columns="rated"), "unknown column 'rated'"),
    ],
)
def test_a_faulty_table_is_named(home, tmp_path, change, message):
    customers, orders = read(home)
    with pytest.raises(InputError, match=message):
        relforge.connect(relforge.Spark(write(tmp_path / "db", customers, change(orders))))
