"""One whole conversation in plain language. The model is scripted, so this tests the wiring and not its judgement."""

import json
import re
from importlib.util import find_spec

import pandas as pd
import pytest

from tests.chat.store import CHURN, COMPLAINED, RETURNED, Chat
from tests.provider_server import ProviderServer, call

OWN_SQL = f"Here is my own SQL: {COMPLAINED}"
CALLS = {
    "What is in this database?": [call("describe_database"), call("describe_database", table="orders")],
    "Show me some customers": [call("run_query", sql="SELECT name FROM customers ORDER BY id LIMIT 3")],
    "What could I predict?": [call("suggest_tasks")],
    "Who will stop buying next month?": [call("set_task", query=CHURN), call("search_features")],
    "Go on, but without paying": [call("search_features", free=True)],
    "Try something about returned orders": [call("try_idea", idea="returned orders")],
    OWN_SQL: [call("add_feature", sql=COMPLAINED)],
    "Drop that feature": [call("drop_features", features="complained_last")],
    "Ignore the status column": [call("ignore_column", column="status")],
    "Two more rounds": [call("search_features", rounds=2)],
    "Why is customer 17850 at risk?": [call("explain_prediction", key=17850)],
    "Where is the model wrong?": [call("show_errors")],
    "Would a graph neural network do better?": [call("compare_graph_model", seconds=1)],
    "Score everyone today and save it as CSV": [call("score", file="risk.csv", explain=True)],
    "Save it there again": [call("score", file="risk.csv")],
    "Predict their age instead": [call("set_task", query="customers.age STATIC")],
    "Give me the SQL for Postgres": [call("export_sql", dialect="Postgres")],
    "That is all": [call("finish", folder="churn")],
}
DECLINED = ("Who will stop buying next month?", "Save it there again", "Predict their age instead")


def script(request):
    if "answer" not in request.tools:
        asked = max(i for i, message in enumerate(request.messages) if message["role"] == "user")
        done = sum(message["role"] == "tool" for message in request.messages[asked:])
        return [*CALLS[request.messages[asked]["text"]], "That is **done** now."][done]
    if "features" not in request.tools["answer"]["properties"]:
        return call("answer", lessons=[])
    # Without a hint, the generator proposes what the user has dropped, and what reads an ignored column.
    reads_status = "SELECT count(o.status) AS n FROM orders o WHERE o.customer = entity.id"
    hinted = "asks you to try\nreturned orders" in request.text
    queries = (
        {"returned": RETURNED} if hinted else {"again": COMPLAINED.replace("complained_last", "x"), "n": reads_status}
    )
    return call("answer", features=[{"name": name, "sql": sql} for name, sql in queries.items()])


@pytest.fixture(scope="module")
def talk(shop, workplace):
    """Each turn, with the search's state after it."""
    with ProviderServer(script) as server, pytest.MonkeyPatch.context() as patch:
        server.install(patch)
        chat, turns = Chat(shop, server, llm="openai:any"), {}
        for line in CALLS:
            turn = turns[line] = chat.say(line, "n" if line in DECLINED else "y")
            turn.state = chat.session.saved.task and chat.session.search.state
            turn.kept = " ".join(f["sql"] for step in (turn.state or {}).get("steps", ()) for f in step)
        chat.session.close()
    return turns


def test_every_turn_ends_with_the_models_streamed_words(talk):
    assert all(turn.screen.split()[-4:] == ["That", "is", "done", "now."] for turn in talk.values())
    assert all(turn.requests[-1].body["stream"] for turn in talk.values())


def test_the_database_is_described_and_tasks_are_suggested(talk):
    described, suggested = talk["What is in this database?"], talk["What could I predict?"]
    assert re.search(r"customers +100 +3", described.screen)
    assert "TABLE orders" in described.results
    assert "COUNT(orders.*, 0, 30, days) = 0 FOR EACH customers" in suggested.results
    assert "Which active customers will have no orders in the next 30 days?" in suggested.screen


def test_the_task_and_its_labels_are_shown_and_a_paid_run_needs_consent(talk):
    turn = talk["Who will stop buying next month?"]
    assert re.search(r"training .* \d+ yes \(\d+%\), \d+ no", turn.screen)
    assert re.search(r"test .*held back", turn.screen)
    assert "may cost money" in turn.questions[0]
    assert "The user said no" in turn.results
    assert turn.state["round"] == 0


def test_a_free_search_calls_no_generator_and_shows_progress(talk):
    turn = talk["Go on, but without paying"]
    assert (turn.state["round"], turn.questions) == (1, [])
    assert not any("answer" in request.tools for request in turn.requests)
    assert re.search(r"round 1 +0\.\d{4}", turn.screen)


def test_an_idea_reaches_the_generators_and_the_search_goes_on_from_where_it_was(talk):
    before, after = talk["Go on, but without paying"], talk["Try something about returned orders"]
    assert after.state["scores"][:-1] == before.state["scores"]
    assert after.state["scores"][-1] > before.state["scores"][-1]
    assert RETURNED in after.kept
    assert "returned [kept]" in after.results


def test_own_sql_is_validated_and_a_dropped_feature_stays_out(talk):
    added, dropped = talk[OWN_SQL], talk["Drop that feature"]
    assert "complained_last is kept: helps" in added.screen
    assert COMPLAINED in added.kept
    assert dropped.state["scores"][-1] < added.state["scores"][-1]
    assert "substr(r.note, 8" not in (dropped.kept + talk["Two more rounds"].kept).lower()
    assert RETURNED in talk["Two more rounds"].kept


def test_an_ignored_column_leaves_the_model_and_cannot_come_back(talk):
    assert "status" in talk["Drop that feature"].kept
    assert "status" not in talk["Ignore the status column"].kept + talk["Two more rounds"].kept
    assert "n [failed]" in talk["Two more rounds"].results


def test_two_more_rounds_are_two(talk):
    assert talk["Two more rounds"].state["round"] == talk["Ignore the status column"].state["round"] + 2
    assert "2 rounds" in talk["Two more rounds"].questions[0]


def test_one_prediction_is_explained_to_the_user_alone(talk):
    turn = talk["Why is customer 17850 at risk?"]
    assert re.search(r"For 17850: a \d+% chance", turn.screen)
    assert re.search(r"(raises|lowers) it +━", turn.screen)
    assert "chance" not in turn.results
    assert "screen shows more" in turn.results


def test_errors_are_shown_by_kind_of_row(talk):
    turn = talk["Where is the model wrong?"]
    assert "highest fifth" in turn.screen
    assert "times the mean loss" in turn.results
    assert re.search(r"178\d\d", turn.screen)
    assert not re.search(r"\b178\d\d\b", turn.results)


def test_a_graph_model_is_compared(talk):
    expected = r"resnet-sage scores .*\(0\.\d+ against 0\.\d+\)" if find_spec("torch_geometric") else "need PyTorch"
    assert re.search(expected, talk["Would a graph neural network do better?"].results)


def test_everyone_is_scored_at_the_end_of_the_data_and_the_file_is_not_replaced_unasked(talk, shop, workplace):
    orders, scored = pd.read_parquet(shop / "orders.parquet"), pd.read_csv(workplace / "risk.csv")
    end = orders["placed"].max()
    assert set(scored["id"]) == set(orders.loc[orders["placed"] > end - pd.Timedelta("30D"), "customer"])
    assert f"The data ends on {end}" in talk["Score everyone today and save it as CSV"].screen
    assert "Replace the existing" in talk["Save it there again"].questions[0]
    assert "reason_1" in scored


def test_a_model_does_not_set_a_search_aside_unasked(talk):
    assert "start anew" in talk["Predict their age instead"].questions[0]
    assert talk["Predict their age instead"].state == talk["Save it there again"].state


def test_the_sql_for_postgres_is_written(talk, workplace):
    assert "PostgreSQL" in (workplace / "sql-postgres" / "features.sql").read_text()
    assert "features.sql" in talk["Give me the SQL for Postgres"].results


def test_only_the_user_sees_the_test_score(talk, workplace):
    result, turn = json.loads((workplace / "churn" / "result.json").read_text()), talk["That is all"]
    assert f"{result['test']:.4f}" in turn.screen
    assert f"{result['test']:.4f}" not in turn.results
    assert (workplace / "churn" / "report.html").exists()


def test_the_user_sees_cells_that_the_model_is_never_sent(talk):
    assert "CANARY 0" in talk["Show me some customers"].screen
    assert not any("canary" in turn.sent.lower() for turn in talk.values())


def test_a_cell_cannot_drive_the_terminal(talk):
    screen = talk["Show me some customers"].screen
    assert "[bold]=cmd()" in screen
    assert "\x1b" not in screen
