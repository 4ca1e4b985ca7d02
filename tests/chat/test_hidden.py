"""A hidden column reaches no model, even under `--share rows`."""

import re
import shutil

import anyio
import pandas as pd
import pytest
import yaml

import relforge
from relforge.chat.server import Dispatcher
from tests.chat.store import CHURN, SCHEMA, Chat
from tests.provider_server import ProviderServer, Reply, call

PRYING = [
    ("describe_database", {}),
    ("describe_database", {"table": "customers"}),
    ("run_query", {"sql": "SELECT * FROM customers"}),
    ("run_query", {"sql": "SELECT creed, count(*) FROM customers GROUP BY 1"}),
    ("run_query", {"sql": "SELECT CAST(creed AS INT) FROM customers", "for_user": True}),
    ("set_task", {"query": "customers.Creed FOR EACH customers"}),
]


@pytest.fixture
def source(shop, tmp_path):
    folder = shutil.copytree(shop, tmp_path / "shop")
    customers = pd.read_parquet(folder / "customers.parquet")
    customers.assign(creed=["zorvan", "mithra"] * 50).to_parquet(folder / "customers.parquet")
    return folder


@pytest.fixture
def server(monkeypatch):
    with ProviderServer(
        lambda request: "Done." if request.messages[-1]["role"] == "tool" else Reply(calls=PRYING)
    ) as s:
        s.install(monkeypatch)
        yield s


def ignore_in_schema(source):
    tables = SCHEMA | {"customers": SCHEMA["customers"] | {"ignore": ["creed"]}}
    (source / "schema.yaml").write_text(yaml.safe_dump({"tables": tables}))


@pytest.mark.parametrize("way", ["ignore", "ignore, then a task", "hide", "schema", "ignore, then predict it"])
def test_no_tool_shows_it(source, server, way):
    predict = CHURN.partition(" FOR EACH")[0]
    (task := source.parent / "task.yaml").write_text(f"entity: customers\npredict: {predict}\nhide: [customers.creed]")
    if way == "schema":
        ignore_in_schema(source)
    chat = Chat(source, server, re.sub(r"\W", "", way), llm="openai:any", share="rows")
    typed = {
        "ignore": ["/ignore creed"],
        "ignore, then a task": ["/ignore creed", f"/task {CHURN}"],
        "hide": [f"/task {task}"],
        "ignore, then predict it": ["/ignore creed", "/task customers.creed FOR EACH customers"],
    }
    for line in ["/tables customers", *typed.get(way, ())]:
        chat.say(line)
    turn = chat.say("Look at everything.")
    assert "CANARY" in turn.results and "only the user can write a task" in turn.results
    assert not re.search("zorvan|mithra", turn.sent)
    assert ("zorvan" in chat.say("/query SELECT * FROM customers").screen) == (way != "schema")
    chat.session.close()


def test_a_model_needs_consent_to_bring_it_back(source, server):
    server.script = lambda request: "Done." if request.results else call("unignore_column", column="creed")
    chat = Chat(source, server, "consent", llm="openai:any")
    chat.say("/ignore creed")
    assert "zorvan" not in chat.say("Go on.", consent="n").sent
    chat.say("/unignore creed")
    assert "zorvan" in chat.say("And now?").sent
    chat.session.close()


def test_an_mcp_client_is_not_shown_it(source):
    session = Chat(source, name="client", share="rows").session
    dispatcher = Dispatcher(session)
    assert "zorvan" in anyio.run(dispatcher.call, *PRYING[1])[0]
    anyio.run(dispatcher.call, "ignore_column", {"column": "creed"})
    assert not re.search("zorvan|mithra", str([anyio.run(dispatcher.call, *asked) for asked in PRYING]))
    session.close()


def test_a_question_cannot_be_answered_with_it(source, server, tmp_path):
    ignore_in_schema(source)
    server.script = lambda request: call("answer", query="customers.creed FOR EACH customers")
    with pytest.raises(relforge.InputError, match=r"customers\.creed is hidden"):
        relforge.run(source, ask="What do they believe?", out=tmp_path / "run", llm="openai:any", share="rows")
    assert not re.search("zorvan|mithra", str([request.body for request in server.requests]))
