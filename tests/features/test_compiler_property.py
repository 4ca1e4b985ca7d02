"""Every plan gives the naive answer: truncate the database for one task row, then run the query as it is written.

For a longer search, set RELFORGE_TEST_SEEDS to a range such as 100:400.
"""

import os
import random
import re
from contextlib import closing
from datetime import datetime, timedelta

import duckdb
import pandas as pd
import pytest

from relforge.database.bare_dates import find_bare_dates
from relforge.database.engine import Engine
from relforge.database.profile import profile
from relforge.database.visibility import Timeline, Visibility
from relforge.features import compute, plans, scan
from relforge.features.arrays import Arrays
from relforge.features.compute import Computer
from relforge.features.feature import LABELS, Feature
from relforge.features.library.catalog import Catalog
from relforge.features.library.library import Library, Payoff
from relforge.features.plans import Planner
from relforge.features.recognise import recognise
from relforge.features.rewrite import parse
from relforge.features.rows import TaskRows
from relforge.features.values import Bag
from tests.features.random_databases import random_world, sql_type, to_arrow
from tests.features.random_queries import Queries

SEEDS = range(*map(int, os.environ.get("RELFORGE_TEST_SEEDS", "0:7").split(":")))
MODES = ("many", "own", "few", "own", "many", "few", "static")
RANDOM_QUERIES, LIBRARY_QUERIES = 20, 8
FORCED = {
    "arrays": [(scan, "JOIN_FANOUT", 0)],
    "join": [(plans, "suits", lambda _: False), (scan, "JOIN_FANOUT", float("inf"))],
    "range": [(plans, "suits", lambda _: False), (scan, "JOIN_FANOUT", 0)],
    "general": [(compute, "recognise", lambda *_: None)],
}


def open_timeline(world, folder):
    engine = Engine(world.save(folder))
    return Timeline(engine, Visibility(**world.rule, bare_dates=find_bare_dates(engine)))


def library_features(rng, world, timeline):
    cutoffs = world.rows["cutoff"].nunique() if world.rule["timed"] else 0
    catalog = Catalog(timeline, profile(timeline), None, timedelta(days=2), len(world.rows), cutoffs, "binary", [0, 1])
    library = Library(catalog)
    opening = [feature for feature in library.opening() if LABELS not in feature.sql]
    payoffs = [Payoff(f, rng.choice(list(f.subjects)), rng.random(), False) for f in opening if f.subjects]
    features = opening + [feature for feature in library.expansion(payoffs) if LABELS not in feature.sql]
    return rng.sample(features, min(LIBRARY_QUERIES, len(features)))


def naive_answers(world, features):
    """For each feature, a dict of values (or of a bag's amounts) for each task row."""
    answers = {feature.id: [] for feature in features}
    key = world.schema.tables[world.rule["entity"]].primary_key
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("PRAGMA disable_optimizer")
        for row in world.rows.to_dict("records"):
            cutoff = row.get("cutoff", datetime(9999, 1, 1))
            tables, entity = world.truncated([row[name] for name in key], cutoff)
            for name, records in tables.items():
                connection.register("incoming", to_arrow(records, world.columns(name)))
                connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM incoming")
            for feature in features:
                result = connection.execute(filled_in(feature.sql, entity, cutoff, world.as_of(cutoff)))
                answers[feature.id].append(read_answer(feature, [c[0] for c in result.description], result.fetchall()))
    return answers


def filled_in(sql, entity, cutoff, as_of):
    def constant(match):
        value = entity.get(match[1])
        return f"CAST({'NULL' if value is None else repr(str(value))} AS {sql_type(match[1])})"

    sql = sql.replace("$cutoff", f"TIMESTAMP '{cutoff}'").replace("$as_of", f"TIMESTAMP '{as_of}'")
    return re.sub(r'\bentity\."?(\w+)"?', constant, sql)


def read_answer(feature, names, rows):
    if feature.kind == "bag":
        return {str(item): close_to(amount) for item, amount in rows if item is not None and amount}
    assert len(rows) <= 1, feature.sql
    cells = {name: value for row in rows for name, value in zip(names, row, strict=True) if not pd.isna(value)}
    return {name: value if isinstance(value, str) else close_to(value) for name, value in cells.items()}


def close_to(number):
    return pytest.approx(float(number), rel=1e-4, abs=1e-5)


def answer_of(values, row):
    if isinstance(bag := next(iter(values.values())), Bag):
        return {item: amount for item, amount in zip(bag.items, bag.amounts.toarray()[row], strict=True) if amount}
    return {name: column[row] for name, column in values.items() if not pd.isna(column[row])}


@pytest.mark.parametrize("seed", SEEDS)
def test_every_plan_gives_the_naive_answer(seed, tmp_path):
    rng = random.Random(seed)
    world = random_world(rng, MODES[seed % len(MODES)])
    timeline = open_timeline(world, tmp_path)
    with closing(timeline.engine):
        assert {t: list(timeline.columns(t)) for t in timeline.tables} == {t: world.columns(t) for t in world.records}
        queries = Queries(rng, world)
        features = [queries.feature() for _ in range(RANDOM_QUERIES)] + library_features(rng, world, timeline)
        features = list({feature.id: feature for feature in features}.values())
        expected = naive_answers(world, features)
        assert sum(len(set(map(str, rows))) > 1 for rows in expected.values()) >= 3, "the answers hardly vary"
        for plan, settings in FORCED.items():
            with pytest.MonkeyPatch.context() as patch, Computer(timeline, world.rows) as computer:
                for setting in settings:
                    patch.setattr(*setting)
                outcomes = computer.compute(features)
            for feature in features:
                assert isinstance(values := outcomes[feature.id], dict), f"{plan}: {feature.sql}\n{values!s:.300}"
                for row, answer in enumerate(expected[feature.id]):
                    where = f"{plan}: {feature.sql}\n{world.rule}\n{world.rows.iloc[row].to_dict()}"
                    assert answer_of(values, row) == answer, where


def test_the_random_queries_reach_every_plan(tmp_path, monkeypatch):
    reached = set()

    def watch(owner, name, label):
        method = getattr(owner, name)

        def watched(*args):
            result = method(*args)
            reached.add(label(*args))
            return result

        monkeypatch.setattr(owner, name, watched)

    watch(Planner, "query", lambda *_: "join")
    watch(Planner, "_within", lambda *_: "range")
    watch(Arrays, "values", lambda *_: "arrays")
    watch(TaskRows, "per_row", lambda *_: "general")
    watch(TaskRows, "per_moment", lambda *_: "once for each cutoff")
    monkeypatch.setattr(scan, "JOIN_FANOUT", 0)
    rng = random.Random(0)
    world = random_world(rng, "many")
    timeline, queries = open_timeline(world, tmp_path), Queries(rng, world)
    with closing(timeline.engine), Computer(timeline, world.rows) as computer:
        computer.compute(queries.feature() for _ in range(3 * RANDOM_QUERIES))
    assert reached == {"join", "range", "arrays", "general", "once for each cutoff"}


@pytest.mark.parametrize(
    ("join", "is_fast"),
    [
        ("LEFT JOIN regions AS r ON r.id = c.region_id", True),
        ("LEFT OUTER JOIN regions AS r ON r.id = c.region_id AND r.x > 0", True),
        ("LEFT JOIN regions AS r ON r.id = c.region_id AND r.x > entity.x", False),
        ("LEFT JOIN orders AS r ON r.buyer_id = c.id", False),
    ],
)
def test_a_left_join_has_a_fast_plan_when_its_matches_never_change(join, is_fast, tmp_path):
    world = random_world(random.Random(0), "many")
    world.schema.tables["regions"].known_at.clear()
    timeline = open_timeline(world, tmp_path)
    with closing(timeline.engine):
        feature = Feature(name="size", sql=f"SELECT avg(r.x) AS a FROM customers AS c {join} WHERE c.n = entity.n")
        assert bool(recognise(parse(feature.sql), timeline)) == is_fast
