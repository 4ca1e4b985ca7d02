import os
from dataclasses import replace

import pytest
import sqlalchemy as sa

from relforge import InputError, connect
from relforge.cli import main
from relforge.database.repositories import ctu
from relforge.evals.bench.cases import Finder
from tests.database.test_sources_databases import run, scratch_database
from tests.evals.batches import run_here

DAYS = "SELECT seq, seq MOD 20, DATE '1997-01-01' + INTERVAL 6 * seq DAY"
FINANCIAL = [
    "CREATE TABLE account (account_id INT PRIMARY KEY, date DATE)",
    "INSERT INTO account SELECT seq, '1995-01-01' FROM seq_0_to_19",
    "CREATE TABLE loan (loan_id INT PRIMARY KEY, account_id INT REFERENCES account (account_id), date DATE, "
    "amount INT, status CHAR(1))",
    f"INSERT INTO loan {DAYS}, seq * 37 MOD 101, ELT(1 + seq * 7 MOD 11 MOD 3, 'A', 'B', 'C') FROM seq_0_to_119",
    "CREATE TABLE card (card_id INT PRIMARY KEY, issued VARCHAR(9))",
    "INSERT INTO card VALUES (1, 'long ago')",
]
COUNTRIES = [
    "CREATE TABLE target (size INT, `2012` DOUBLE)",
    "INSERT INTO target SELECT seq MOD 7, seq * 37 MOD 101 FROM seq_0_to_59",
]


@pytest.fixture
def serve(monkeypatch):
    """Puts one of the repository's databases on the local server, under a name of its own."""
    with scratch_database("mysql") as url:

        def serve(name, statements):
            run(url, ";".join(statements))
            lines = [replace(line, database=sa.make_url(url).database) for line in ctu.entries(name)]
            monkeypatch.setattr(ctu, "catalogue", lambda: lines)
            monkeypatch.setenv("RELFORGE_CTU_URL", os.environ["RELFORGE_TEST_MYSQL"])
            return url

        yield serve


def test_the_catalogue_is_whole():
    cases = Finder().find(["ctu:all"])
    assert len({entry.name for entry in ctu.catalogue()}) == 71 and len(cases) == 99
    assert all(case.load().entity for case in cases)
    assert sum("no time" in " ".join(case.caveats) for case in cases) == 10
    with pytest.raises(InputError, match="Did you mean 'financial'"):
        connect("ctu:finansial")


def test_a_database_loads_with_its_keys_and_times_and_is_cached(serve, tmp_path):
    url = serve("financial", FINANCIAL)
    database = connect("ctu:financial")
    assert [str(link) for link in database.schema.relationships] == ["loan.account_id -> account"]
    assert [table.time for table in database.schema.tables.values()] == ["date", None, "date"]
    assert any("card.issued holds no dates" in notice for notice in database.notices)

    run(url, "DROP TABLE loan")
    static, temporal = run_here(["ctu:financial"], ["lightgbm-joined"], tmp_path / "out", Finder())
    assert (static.setting, static.metric, static.test_rows) == ("static", "macro_f1", 18)
    assert (temporal.setting, temporal.test_rows) == ("per-row", 29)
    password = sa.make_url(url).password.encode()
    assert not any(password in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_keyless_target_table_is_numbered(serve, tmp_path):
    serve("countries", COUNTRIES)
    [outcome] = run_here(["ctu:countries/original"], ["lightgbm"], tmp_path / "out", Finder())
    assert (outcome.status, outcome.metric) == ("ok", "mae")


def test_a_database_that_redelex_patches_says_so(serve, capsys):
    serve("mondial", ["CREATE TABLE target (Country INT PRIMARY KEY, Target INT)", "INSERT INTO target VALUES (1, 1)"])
    assert main(["inspect", "ctu:mondial", "--json"]) == 0
    assert "unpatched" in capsys.readouterr().out
