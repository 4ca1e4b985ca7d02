"""Slash commands, with no model. The tests share one saved session, and each leaves it fit for the next."""

import io
import re
import subprocess
import sys

import pandas as pd
import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from relforge.chat.actions import ACTIONS
from relforge.cli import main
from relforge.cli.chat_prompt import History, Names
from tests.chat.store import CHURN, COMPLAINED, RETURNED, Chat


@pytest.fixture(scope="module")
def chat(shop, workplace):
    chat = Chat(None)
    for line in (f"/open {shop}", f"/task {CHURN}", f"/sql {RETURNED}"):
        assert not chat.say(line).questions
    yield chat
    chat.session.close()


def typed(monkeypatch, capsys, arguments, *lines):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(lines)))
    status = main(["chat", *map(str, arguments)])
    return status, " ".join("".join(capsys.readouterr()).split())


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("who will leave?", "Plain language needs a model"),
        ("/featurs", "Did you mean '/features'?"),
        ("/tables order", "Did you mean 'orders'?"),
        ("/why", "Write /why KEY [AT]."),
        ("/run 0", "greater than or equal to 1"),
        ("/drop 999", "has no feature '999'"),
        ("/drop 0", "has no feature '0'"),
        ("/ignore id", "Name one of: customers.id, orders.id"),
        ("/ignore customers.id", "is a key"),
        ("/sql DROP TABLE orders", "SELECT"),
        ("/sql SELECT entity.age * 1 AS same", "same adds nothing"),
        ("/query SELECT * FROM read_csv('shop/schema.yaml')", "files cannot be read"),
        ("/try zebras", "No ready-made feature mentions 'zebras'"),
        ("/task COUNT(oders.*, 0, 30, days) FOR EACH customers", "Did you mean 'orders'?"),
        ("/task 99", "no suggestion 99"),
        ("/open nowhere", "Cannot open"),
        ("/export oracle", "There is no dialect 'oracle'"),
        ("/score risk.xls", ".csv or .parquet"),
        ("/why 5", "customers has no row with id = 5"),
        ("/score early.csv 1999-01-01", "No row meets"),
    ],
)
def test_a_mistake_gets_a_message_and_loses_nothing(chat, line, said):
    assert said.lower() in chat.say(line).screen.lower()
    assert RETURNED in str([f["sql"] for step in chat.session.search.state["steps"] for f in step][-1])


def test_help_lists_a_command_for_every_action(chat):
    screen = chat.say("/help").screen
    assert all(action.usage() in screen for action in ACTIONS)


def test_a_file_is_replaced_only_with_consent_and_the_source_never(chat, shop, workplace):
    (file := workplace / "scores.csv").write_text("mine")
    assert "Nothing was done" in chat.say("/score scores.csv 2023-06-01", consent="").screen
    assert file.read_text() == "mine"
    chat.say("/score scores.csv 2023-06-01", consent="y")
    assert set(pd.read_csv(file)["cutoff"]) == {"2023-06-01"}
    assert "Choose another file" in chat.say(f"/score {shop / 'orders.parquet'}").screen
    assert "Name a new folder" in chat.say(f"/finish {shop}").screen
    chat.say("/export duckdb")
    (sql := workplace / "sql-duckdb" / "features.sql").write_text("mine")
    assert chat.say("/export duckdb", consent="n").questions
    assert sql.read_text() == "mine"


def test_a_feature_keeps_its_number_and_can_be_put_back(chat):
    number = re.search(r"(\d+) +complained_last", chat.say(f"/sql {COMPLAINED}").screen)[1]
    assert "returned_last" in chat.say("/features").screen
    assert "SUBSTRING(r.note, 8, 1)" in chat.say(f"/features {number}").screen
    assert "Dropped: complained_last" in chat.say(f"/drop {number}").screen
    assert "has no feature" in chat.say(f"/drop {number}").screen
    chat.say(f"/sql {COMPLAINED}")
    chat.session.close()
    assert re.search(rf"{number} +complained_last", chat.say("/features complained").screen)
    chat.say("/drop complained_last")


def test_an_idea_without_a_model_tries_the_library_on_it(shop):
    chat = Chat(shop, name="idea")
    chat.say("/task 1")
    assert re.search(r"\d +.*returned", chat.say("/try something about returned orders").screen)
    chat.session.close()


def test_a_column_ignored_before_the_task_stays_hidden_until_that_is_undone(shop):
    chat, sql = Chat(shop, name="ignoring"), f"/sql {RETURNED}"
    chat.say("/ignore note")
    chat.say(f"/task {CHURN}")
    assert "is kept" not in chat.say(sql).screen
    chat.say("/unignore orders.note")
    assert "is kept" in chat.say(sql).screen
    chat.session.close()


@pytest.mark.parametrize("target", ["orders.status FOR EACH orders WHERE orders.id > 2", "customers.age STATIC"])
def test_tasks_on_a_column_are_explained_too(shop, target):
    chat, key = Chat(shop, name=target[:4]), "17850" if "age" in target else "40"
    chat.say(f"/task {target}")
    chat.say("/run 1")
    assert "highest fifth" in chat.say("/errors").screen
    assert f"For {key}:" in chat.say(f"/why {key}").screen
    assert "rows that the model learnt from" in chat.say("/score").screen
    chat.session.close()


def test_steering_after_the_test_score_is_said_to_bias_it(chat):
    assert "optimistic" not in chat.say("/finish").screen
    chat.say(f"/sql {COMPLAINED}")
    assert "optimistic" in chat.say("/finish").screen
    chat.say("/drop complained_last")


def test_names_are_completed(chat):
    def completions(text, requested=True):
        event = CompleteEvent(completion_requested=requested)
        return [found.text for found in Names(chat.conversation.names).get_completions(Document(text), event)]

    assert completions("/exp", requested=False) == ["/export"]
    assert completions("ignore orders.st") == ["orders.status"]
    assert completions("/sql SELECT o.pla") == ["placed"]
    assert completions("what about ord", requested=False) == []


def test_a_session_is_resumed_from_the_command_line(chat, monkeypatch, capsys):
    chat.session.close()
    status, screen = typed(monkeypatch, capsys, ["--session", "test"], "/features returned", "/quit", "/tables")
    assert status == 0
    assert "Going on with" in screen
    assert "returned_last" in screen
    assert "/tables" not in screen


def test_a_bad_start_exits_with_one_message(chat, monkeypatch, capsys):
    assert typed(monkeypatch, capsys, ["nowhere"]) == (
        2,
        "relforge: There is no nowhere. Name a folder, a database file or a URL.",
    )
    status, said = typed(monkeypatch, capsys, ["--resume", "--share", "schema"])
    assert status == 2
    assert "stricter level" in said


def test_history_holds_no_password(tmp_path):
    History(tmp_path / "history").store_string("/open postgresql://ann:s3cr@t@localhost/shop")
    assert "postgresql://ann:***@localhost/shop" in (tmp_path / "history").read_text()


def test_the_prompt_waits_for_no_heavy_import():
    code = (
        "import sys, relforge.cli.chat, relforge.cli.chat_prompt, relforge.cli.chat_screen;"
        "import relforge.chat.job, relforge.llm;"
        "print([m for m in ('pandas', 'duckdb', 'sqlglot', 'langchain_core', 'langgraph', 'mcp') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
