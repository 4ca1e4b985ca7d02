"""A dialect counts only as far as its SQL has been run on the engine and compared."""

from contextlib import closing

import pytest

from relforge.evals.export_agreement import ROWS_TABLE, agreement, load_rows, load_tables
from relforge.features.edit import narrow
from relforge.features.export.compiler import Compiler
from relforge.features.export.script import Script
from relforge.features.feature import Feature
from relforge.features.rewrite import parse
from tests.export import ledger, market, written
from tests.export.kinds import Case, Kinds, families


@pytest.fixture(scope="module")
def library(database):
    kinds = Kinds()
    cases = {name: kinds.case(database, task) for name, task in market.TASKS.items()}
    yield kinds, cases
    for case in cases.values():
        case.timeline.engine.close()


def exported(client, case):
    """What was left out, and what was wrong."""
    timeline = case.timeline
    with Compiler(timeline.schema, timeline.engine.types, timeline.visibility, client.dialect, case.labels) as compiler:
        script = Script(compiler, case.features)
        files = script.files(ROWS_TABLE)
    load_rows(client, case.rows)
    expected = {name: values for name, values in case.expected.items() if name not in script.left_out}
    found = agreement(client, files, case.rows, expected)
    assert found.compared or found.wrong
    return script.left_out, found.wrong


def test_the_database_draws_out_every_family_of_the_library(library):
    assert families() - library[0].families == set(), "give tests/export/market.py what these families need"


@pytest.mark.parametrize("task", market.TASKS)
def test_every_kind_of_library_feature_has_the_same_values(client, library, task):
    assert exported(client, library[1][task]) == ({}, {})


@pytest.mark.parametrize("own_time", [False, True])
def test_derived_columns_and_accounts_of_time_mean_the_same(client, own_time):
    case = ledger.case(own_time)
    with closing(case.timeline.engine) as engine:
        load_tables(client, engine)
        assert exported(client, case) == ({}, {})


@pytest.fixture(scope="module")
def written_case(library):
    """Each query's columns are renamed after its place, as a finished run would rename them."""
    queries = [*written.EVERYWHERE, *written.WITH_LATERAL, *written.DUCKDB_ONLY]
    features = [Feature(name="written", sql=sql, origin="model") for sql in queries]
    features = [
        narrow(f, {name: f"q{i}_{name}" for name in parse(f.sql).named_selects}) for i, f in enumerate(features)
    ]
    forecast = library[1]["forecast"]
    return queries, Case(forecast.timeline, forecast.rows, None, features)


def test_a_written_query_has_the_same_values_or_is_named(client, written_case):
    queries, case = written_case
    left_out, wrong = exported(client, case)
    assert wrong == {}
    reasons = {queries[int(name[1:].partition("_")[0])]: reason for name, reason in left_out.items()}
    beyond = {"duckdb": [], "postgres": [*written.DUCKDB_ONLY]}.get(
        client.dialect.name, [*written.WITH_LATERAL, *written.DUCKDB_ONLY]
    )
    assert list(reasons) == beyond, reasons.values()
    if client.dialect.name == "postgres":
        assert all(word in reasons[sql] for sql, word in written.DUCKDB_ONLY.items())
