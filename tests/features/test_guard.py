import random
import re

import duckdb
import pandas as pd
import pytest

from relforge.database.database import Database
from relforge.database.engine import Engine
from relforge.database.profile import profile
from relforge.database.schema import Schema
from relforge.database.visibility import Timeline, Visibility
from relforge.errors import QueryRefused
from relforge.features.guard import check, check_exploration
from relforge.features.guard.allowed import FUNCTIONS


def link(column, parent):
    return {"columns": [column], "references": parent}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    n = pd.Series(range(120))
    frames = {
        "customers": {"id": n[:30], "age": n[:30] % 7, "secret": "CANARY", "boss": n[:30] % 3, 'a"b цена': 1},
        "orders": {
            "order_id": n,
            "customer": n % 30,
            "carrier": (n % 2).map({0: "AA", 1: "UA"}),
            "placed": pd.Timestamp("2024-01-01 09:00") + pd.to_timedelta(n, "D"),
            "amount": n % 11 * 1.5,
            "note": "CANARY a b",
        },
        "lines": {"order_id": n // 3, "word": (n % 3).astype(str)},
        "carriers": {"code": ["AA", "UA"], "size": [1, 2]},
        "stock": {"shop": n // 10, "item": n % 10, "units": n % 4},
        "entity": {"x": [1]},
    }
    tables = {
        "customers": {"primary_key": ["id"], "foreign_keys": [link("boss", "customers")]},
        "orders": {
            "primary_key": ["order_id"],
            "time": "placed",
            "foreign_keys": [link("customer", "customers"), link("carrier", "carriers")],
        },
        "lines": {"primary_key": ["order_id", "word"], "foreign_keys": [link("order_id", "orders")]},
        "carriers": {"primary_key": ["code"]},
        "stock": {"primary_key": ["shop", "item"]},
        "entity": {},
    }
    folder = tmp_path_factory.mktemp("shop")
    files = {name: folder / f"{name}.parquet" for name in frames}
    for name, columns in frames.items():
        pd.DataFrame(columns).to_parquet(files[name])
    engine = Engine(Database("shop", Schema(tables=tables), files))
    yield engine
    engine.close()


@pytest.fixture(scope="module")
def task(engine):
    hidden = {"customers": ["secret"], "entity": ["x"]}
    timeline = Timeline(engine, Visibility(entity="customers", timed=True, hidden=hidden))
    return timeline, profile(timeline)


OWN = "FROM orders o WHERE o.customer = entity.id"
HONEST = [
    'SELECT entity.age * 2 AS a, ENTITY."a""b цена";',
    f"SELECT count(*) AS n, count(DISTINCT order_id) AS d, count(DISTINCT (order_id, customer)) AS p {OWN}",
    f"SELECT sum(amount) FILTER (WHERE placed > $cutoff - INTERVAL 30 DAY) AS s, s / 2 AS half {OWN}",
    f"SELECT date_diff('day', max(placed), $as_of) AS d, age($cutoff, min(placed)) AS a {OWN}",
    f"SELECT extract(hour FROM max(placed)) AS h, date_trunc('week', min(placed))::DATE AS w {OWN}",
    f"SELECT amount {OWN} ORDER BY placed DESC, order_id LIMIT 1",
    f"SELECT arg_max(amount, (placed, order_id)) AS a, first(carrier ORDER BY placed) AS c {OWN}",
    f"SELECT string_agg(carrier, ',' ORDER BY placed) AS s, list(DISTINCT carrier ORDER BY carrier) AS l {OWN}",
    f"SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY amount) AS m, any_value(note ORDER BY placed) AS v {OWN}",
    f"SELECT carrier, count(*) AS n {OWN} AND carrier IN ('AA', 'UA') GROUP BY ALL HAVING n > 1",
    f"SELECT avg(gap) AS g FROM (SELECT placed - lag(placed) OVER w AS gap {OWN} WINDOW w AS (ORDER BY placed))",
    f"SELECT amount {OWN} QUALIFY row_number() OVER (PARTITION BY customer ORDER BY placed, order_id) = 1",
    f"SELECT sum(amount) OVER (ORDER BY placed ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) AS s {OWN}",
    f"WITH mine(k) AS (SELECT order_id {OWN}) SELECT count(*) AS n FROM lines JOIN mine ON k = order_id",
    f"WITH a AS (SELECT * {OWN}), b AS (SELECT a.* EXCLUDE (note) FROM a) SELECT max(amount) AS m FROM b",
    f"SELECT count(*) AS n FROM lines WHERE word = '1' AND order_id = (SELECT arg_max(order_id, placed) {OWN})",
    f"SELECT count(*) AS n FROM lines WHERE order_id IN (SELECT order_id {OWN} UNION SELECT order_id FROM lines)",
    f"SELECT EXISTS (SELECT * {OWN} LIMIT 1) AS e, entity.boss IS NOT NULL AS b, entity.boss <> entity.id AS c",
    f"SELECT count(DISTINCT CASE WHEN amount > 3 THEN order_id ELSE NULL END) AS n {OWN}",
    f"SELECT len(list_filter(string_split(note, ' '), lambda w: w LIKE 'a%')) AS n, note[1:2] AS s {OWN}",
    f"SELECT [upper(w) FOR w IN string_split(note, ' ')] AS l, note ~ 'a' AS r, trim(note) || 'x' AS t {OWN}",
    f"SELECT unnest(string_split(note, ' ')) AS item, 1 AS amount {OWN}",
    "SELECT w, count(*) AS n FROM orders, unnest(string_split(note, ' ')) AS t(w) GROUP BY w",
    "SELECT max(i) AS n FROM orders, unnest(string_split(note, ' ')) WITH ORDINALITY AS t(w, i)",
    "SELECT code, size FROM carriers WHERE code = 'AA'",
    "SELECT word, count(*) AS n FROM lines JOIN orders USING (order_id) WHERE customer = entity.id GROUP BY 1",
    "SELECT sum(w) AS s FROM orders JOIN (VALUES ('AA', 2), ('UA', 3)) v(c, w) ON c = carrier",
    "SELECT max(n) AS m FROM orders o, LATERAL (SELECT count(*) AS n FROM lines l WHERE l.order_id = o.order_id) q",
    "SELECT avg(amount) AS a FROM (SELECT DISTINCT ON (customer) amount FROM orders ORDER BY customer, placed)",
    "SELECT avg(b.amount) AS a FROM orders a ASOF JOIN orders b ON a.customer = b.customer AND a.placed > b.placed",
]
REFUSED = {
    "one SELECT": ["DROP TABLE orders", "SELECT 1 AS a; SELECT 2", "", "-- x", "COPY orders TO 'x'", "PRAGMA version"],
    "Table functions": ["FROM read_csv('x.csv')", "FROM query('SELECT 1')", "FROM range(9)", "FROM duckdb_tables()"],
    "no table": ["FROM 'x.csv'", "FROM training_labels", "FROM task_rows", "WITH a AS (FROM a) FROM a"],
    "not a table": ["SELECT count(*) AS n FROM entity"],
    "without a schema": ["FROM raw.orders", "SELECT raw.orders.amount FROM orders"],
    "no column": ["SELECT entity.secret", "SELECT rowid AS r FROM orders", "SELECT o AS r FROM orders o"],
    "write entity.age": ["SELECT age"],
    "reserved": ["SELECT _rf_time AS t FROM orders", 'SELECT 1 AS "_RF_x"'],
    "clock": [f"SELECT {c} AS t" for c in ("now()", "current_date", "today()", "age($cutoff)", '"now"()', "localtime")],
    "Randomness": ["SELECT random() AS r", "SELECT uuid() AS r", "SELECT amount FROM orders USING SAMPLE 5"],
    "not available": ["SELECT getenv('A') AS a", "SELECT current_setting('threads') AS a", "SELECT COLUMNS('a')"],
    "not allowed": [
        "WITH RECURSIVE r AS (SELECT 1 AS n) FROM r",
        "SELECT #1 AS a FROM orders",
        "SELECT 1 AS a INTO t",
        "SELECT size FROM orders POSITIONAL JOIN carriers",
        "SELECT note.lower() AS a FROM orders",
        "WITH d AS (DELETE FROM orders RETURNING amount) FROM d",
    ],
    "is taken": ["WITH orders AS (SELECT 1 AS a) FROM orders", "SELECT amount FROM orders AS entity"],
    "parameters": ["SELECT $label AS a", "SELECT ? AS a"],
    "unit of time": ["SELECT date_trunc('day'' || ''x', $cutoff) AS a"],
    "ORDER BY": [
        f"SELECT amount {OWN} LIMIT 1",
        f"SELECT DISTINCT ON (carrier) amount {OWN}",
        f"SELECT sum(amount) OVER (ROWS 1 PRECEDING) AS a {OWN}",
        f"SELECT row_number() OVER w AS a {OWN} WINDOW w AS (PARTITION BY carrier)",
        f"SELECT ARRAY(SELECT amount {OWN}) AS a",
        *(f"SELECT {f}(note) AS a {OWN}" for f in ("first", "last", "any_value", "list", "string_agg", "arbitrary")),
        *(f"SELECT {f}(2) OVER () AS a {OWN}" for f in ("lag", "lead", "ntile", "first_value")),
    ],
    "an output column": [
        "SELECT entity.id",
        "SELECT entity.boss AS b",
        "SELECT * FROM lines",
        "WITH a(x) AS (SELECT customer FROM orders) SELECT (SELECT x AS y FROM a) AS z",
        f"SELECT arg_max(order_id, placed) AS a {OWN}",
        "SELECT amount FROM orders UNION ALL SELECT id FROM customers",
        "SELECT amount FROM orders AS o(amount, a, b, c, d)",
    ],
    "computed on": [
        "SELECT entity.id % 2 AS a",
        "SELECT entity.id::VARCHAR LIKE '1%' AS a",
        "SELECT CASE entity.id WHEN 1 THEN 1 END AS a",
        "SELECT max(order_id) AS a FROM lines",
        "SELECT count(*) AS n FROM customers WHERE id < entity.id",
        "SELECT count(*) AS n FROM (SELECT id AS k FROM customers WHERE k BETWEEN 1 AND 5)",
        "SELECT list_contains([1, 2], entity.id) AS a",
    ],
    "with literals": [
        "SELECT entity.id IN (1, 2, 3) AS a",
        "SELECT (entity.id, 1) = (7, 1) AS a",
        "SELECT y FROM (VALUES (1, 0), (2, 1)) v(k, y) WHERE k = entity.id",
        "SELECT y FROM customers JOIN (SELECT 1 AS id, 0 AS y) USING (id)",
        "SELECT entity.id = ANY (SELECT unnest([1, 2])) AS a",
        "SELECT count(*) AS n FROM (SELECT entity.id INTERSECT SELECT 5)",
        "SELECT entity.id = coalesce(entity.boss, 4) AS a",
    ],
    "first sort key": [
        f"SELECT amount {OWN} ORDER BY order_id LIMIT 1",
        f"SELECT amount {OWN} ORDER BY entity.age, 1 = 1, order_id LIMIT 1",
        f"SELECT amount FROM (SELECT order_id, amount {OWN} ORDER BY 1 LIMIT 1)",
        f"SELECT amount FROM (SELECT order_id, amount {OWN} ORDER BY ALL LIMIT 1)",
        f"SELECT arg_min(amount, order_id) AS a {OWN}",
        "SELECT rank() OVER (ORDER BY id) AS r FROM customers",
    ],
    "name": ["SELECT count(*) FROM orders", "SELECT 1 AS a, 2 AS A"],
    "limit is": ["SELECT 1 AS a" + " " * 20_000],
    "too deeply": ["SELECT " + "(" * 500 + "1" + ")" * 500, "SELECT " + "1 + " * 900 + "1", "SELECT " + "- " * 5000],
    "between 1 and": [
        "WITH c0 AS (FROM orders)" + "".join(f", c{i + 1} AS (SELECT *, * FROM c{i})" for i in range(40)) + " FROM c40"
    ],
    "not valid": [
        "SELECT 'a",
        "SELECT FROM WHERE",
        "SELECT 1 AS a FROM orders" + " JOIN orders" * 40,
    ],
}


@pytest.mark.parametrize("sql", HONEST)
def test_honest_analytics_pass_and_are_real_sql(task, sql):
    timeline, _ = task
    check(sql, *task)
    tables = ", ".join(f"{name} AS (FROM raw.{name})" for name in timeline.tables)
    bound = re.sub(r"\$\w+", "TIMESTAMP '2024-03-01'", sql.rstrip(";"))
    assert timeline.engine.rows(f"WITH {tables} SELECT f.* FROM customers AS entity, LATERAL ({bound}) AS f")


@pytest.mark.parametrize(("reason", "sql"), [(r, sql) for r in REFUSED for sql in REFUSED[r]], ids=lambda s: s[:60])
def test_a_refusal_gives_its_reason(task, reason, sql):
    with pytest.raises(QueryRefused, match=reason) as refusal:
        check(sql, *task)
    assert "CANARY" not in str(refusal.value)


def test_a_hidden_column_looks_like_a_missing_one(task):
    messages = set()
    for name in ("secret", "secrex"):
        with pytest.raises(QueryRefused) as refusal:
            check(f"SELECT {name} FROM customers", *task)
        messages.add(str(refusal.value).replace(name, "?"))
    assert len(messages) == 1


def test_a_static_task_with_a_composite_key(engine, task):
    timeline = Timeline(engine, Visibility(entity="stock"))
    profiles = profile(timeline)
    check("SELECT entity.shop = 3 AS a, max(e.x) AS x FROM entity AS e", timeline, profiles)
    with pytest.raises(QueryRefused, match="lists keys of stock"):
        check("SELECT (entity.shop, entity.item) IN ((1, 2), (3, 4)) AS a", timeline, profiles)
    with pytest.raises(QueryRefused, match="has no time"):
        check("SELECT $cutoff AS a", timeline, profiles)


def test_a_dated_catalogue_has_categories_and_events_do_not(engine, task):
    timeline = Timeline(engine, Visibility(entity="stock"))
    timeline.schema = engine.database.schema.model_copy(deep=True)
    timeline.schema.tables["carriers"].time = "size"
    profiles = profile(timeline)
    check("SELECT mode(carrier) AS c FROM orders", timeline, profiles)
    with pytest.raises(QueryRefused, match="identifies a row"):
        check("SELECT mode(order_id) AS c FROM lines", timeline, profiles)


def test_exploration_is_free_with_identifiers_but_as_safe(task):
    timeline, _ = task
    check_exploration("SELECT *, order_id % 2 FROM orders WHERE customer = 3 LIMIT 5", timeline)
    for sql in ("SELECT entity.age", "SELECT secret FROM customers", "FROM raw.orders", "SELECT now()", "DROP TABLE t"):
        with pytest.raises(QueryRefused):
            check_exploration(sql, timeline)


def test_every_allowed_function_exists_and_can_be_called(task):
    known = {name for (name,) in duckdb.sql("SELECT function_name FROM duckdb_functions()").fetchall()}
    grammar = {"cast", "try_cast", "try", "extract", "coalesce", "ifnull", "if", "grouping", "array", "date", "unnest"}
    assert FUNCTIONS - known - grammar <= {"percentile_cont", "percentile_disc"}
    refused = set(FUNCTIONS - {"cast", "try_cast", "extract"})
    for name in sorted(refused):
        for count in range(6):
            try:
                check_exploration(f"SELECT {name}({', '.join(['note'] * count)}) FROM orders", task[0])
                refused.discard(name)
            except QueryRefused as refusal:
                assert not re.search("not (allowed|available)", str(refusal)), name
    assert not refused


def test_fuzz_only_refusals_come_out(task):
    rng = random.Random(0)
    seeds = HONEST + [sql for group in REFUSED.values() for sql in group if 0 < len(sql) < 200]
    queries = [re.findall(r"\$?\w+|'[^']*'|\S", sql) for sql in seeds]
    vocabulary = [token for query in queries for token in query] + ["\x00", "²", "{", "}", "->", "/*", "1e999"]
    passed = 0
    for _ in range(4000):
        tokens = list(rng.choice(queries))
        for _ in range(rng.randint(1, 2)):
            at, other = rng.randrange(len(tokens) + 1), rng.choice(queries)
            start = rng.randrange(len(other))
            tokens[at : at + rng.randint(0, 2)] = rng.choice([[], [rng.choice(vocabulary)], other[start : start + 5]])
        try:
            check(" ".join(tokens), *task)
            passed += 1
        except QueryRefused as refusal:
            assert "CANARY" not in str(refusal)
    assert 0 < passed < 2000
