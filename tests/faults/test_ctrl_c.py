"""A real SIGINT, sent to a process that is inside a query which would never end."""

import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import duckdb
import pytest
import sqlalchemy as sa

from relforge.database.sources import server
from tests.database.loading import private_cache, write  # noqa: F401
from tests.database.test_sources_databases import scratch_database

ENDLESS = "SELECT sum(sin(i)) FROM range(1000000000000000) AS t(i)"
# Says when the main thread has stood at one instruction for a second, outside any import.
ANNOUNCER = """
import signal, sys, threading, time, traceback
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
def announce():
    seen = []
    while len(seen) < 10 or len(set(seen[-10:])) > 1 or "importlib" in seen[-1]:
        time.sleep(0.1)
        seen.append("".join(traceback.format_stack(sys._current_frames()[threading.main_thread().ident])))
        if time.process_time() < 2 and "postgres.py" not in seen[-1]:
            seen.clear()
    print("stuck", flush=True)
threading.Thread(target=announce, daemon=True).start()
"""
COMMAND = "from relforge.cli import main; sys.exit(main(sys.argv[1:]))"


def interrupt(code, *arguments):
    """The exit status and stderr."""
    command = [sys.executable, "-c", ANNOUNCER + code, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "stuck\n", process.stderr.read()
            process.send_signal(signal.SIGINT)
            _, shown = process.communicate(timeout=15)
        finally:
            process.kill()
    return process.returncode, shown


def in_python(*statements):
    """A program that exits with 130 only if the statements raise KeyboardInterrupt."""
    body = "".join(f"    {statement}\n" for statement in statements)
    return f"import pandas as pd, relforge\ntry:\n{body}except KeyboardInterrupt:\n    sys.exit(130)"


def test_a_tasks_own_sql(tmp_path):
    (shop := tmp_path / "shop").mkdir()
    write(shop, pumps="id,age\n" + "\n".join(f"{n},{n % 7}" for n in range(2000)))
    joins = ", ".join(f"pumps AS p{n}" for n in range(4))
    label = f"SELECT sum(sin(p0.age + p1.age + p2.age + p3.age)) FROM {joins}"
    (task := tmp_path / "task.yaml").write_text(f"entity: pumps\nsql: SELECT id, ({label}) AS label FROM pumps")
    status, shown = interrupt(COMMAND, "run", shop, "--task", task, "--out", tmp_path / "run")
    assert (status, shown.strip()) == (130, "relforge: Interrupted. To go on, repeat the command with --resume.")


@pytest.mark.parametrize("engine", [sqlite3, duckdb])
def test_a_view_in_a_database_file(tmp_path, engine):
    counting = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT max(n) FROM c"
    with closing(engine.connect(str(file := tmp_path / "plant.db"))) as connection:
        connection.execute(f"CREATE VIEW slow AS SELECT ({ENDLESS if engine is duckdb else counting}) AS n")
    status, shown = interrupt(COMMAND, "inspect", file, "--tables", "slow")
    assert (status, shown.strip()) == (130, "relforge: Interrupted.")


def test_a_query_on_the_main_thread_of_a_program():
    program = in_python(
        "from relforge.database.engine import Engine, Schema",
        f"Engine.empty(Schema(), {{}}).rows('SELECT ({ENDLESS})')",
    )
    assert interrupt(program) == (130, "")


def test_features_on_other_threads():
    program = in_python(
        "from relforge.database.engine import Engine",
        "from relforge.database.visibility import Timeline, Visibility",
        "from relforge.features.compute import Computer, Feature",
        "rows = pd.DataFrame({'id': [1, 2]})",
        "timeline = Timeline(Engine(relforge.connect({'pumps': rows})), Visibility(entity='pumps'))",
        f"features = [Feature(name='f', sql=f'SELECT ({ENDLESS} WHERE i > {{n}}) AS x') for n in range(9)]",
        "Computer(timeline, rows).compute(features)",
    )
    assert interrupt(program) == (130, "")


def test_a_copy_that_postgres_is_slow_to_answer():
    with scratch_database("postgres") as url, server.create_engine(sa.make_url(url)).connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        connection.exec_driver_sql("CREATE VIEW slow AS SELECT 1 AS n FROM pg_sleep(600)")
        address = sa.make_url(url).render_as_string(hide_password=False)
        assert interrupt(in_python("relforge.connect(sys.argv[1], tables=['slow'])"), address) == (130, "")
        time.sleep(0.5)
        asleep = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
        assert connection.exec_driver_sql(asleep).scalar() == 0
