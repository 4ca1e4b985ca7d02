"""Ctrl-C, a provider's faults, and the levels of --share."""

import os
import re
import signal

import pytest

from relforge.chat.assistant import MAX_CALLS
from tests.chat.store import CHURN, RETURNED, Chat
from tests.provider_server import Failure, ProviderServer, Reply, call, in_turn


@pytest.fixture
def start(shop, monkeypatch, request):
    """Starts a chat with a scripted model. Each test has one session, so a second start resumes it."""
    chats = []
    with ProviderServer(None) as server:
        server.install(monkeypatch)

        def start(script, llm="openai:any", **settings):
            server.script = script
            chats.append(Chat(shop, server, re.sub(r"\W", "_", request.node.name)[-60:], llm=llm, **settings))
            return chats[-1]

        yield start
    for chat in chats:
        chat.session.close()


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell starts its background jobs with the signal ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def ctrl_c_and_hang():
    os.kill(os.getpid(), signal.SIGINT)
    return Reply(fault="hang")


def test_ctrl_c_keeps_the_rounds_so_far_and_the_session_goes_on(start):
    def script(request):
        if "answer" in request.tools:
            return ctrl_c_and_hang()
        return call("search_features") if request.messages[-1]["text"] == "search" else "Still here."

    chat = start(script)
    chat.say(f"/task {CHURN}")
    assert "The best so far is kept" in chat.say("search").screen
    # The generator's request is still unanswered.
    status = chat.say("/status").screen
    assert "round 1" in status
    assert "round 2" not in status
    chat.session.close()

    resumed = start(script)
    turn = resumed.say("are you there?")
    assert "Still here." in turn.screen
    assert "the user stopped it" in turn.requests[0].text
    resumed.say("/run 1 free")
    assert len(resumed.session.search.state["scores"]) == 3


def test_ctrl_c_during_a_reply_stays_in_the_chat(start):
    chat = start(lambda request: ctrl_c_and_hang() if len(request.messages) == 1 else "Yes.")
    assert "Stopped." in chat.say("hello").screen
    assert "Yes." in chat.say("again").screen


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Failure(401), "did not accept the key"),
        (Reply(""), "empty reply"),
        (call("suggest_tasks"), f"no answer after {MAX_CALLS} steps"),
    ],
    ids=["key", "empty", "loop"],
)
def test_a_providers_fault_ends_only_the_turn(start, reply, said):
    chat = start(lambda request: "Fine." if request.messages[-1]["text"] == "again" else reply)
    assert said in chat.say("hello").screen
    assert "Fine." in chat.say("again").screen


def test_bad_calls_go_back_to_the_model_and_a_cut_off_one_is_not_run(start):
    calls = [("scor", {}), ("set_task", {"qery": CHURN}), ("set_task", '{"query": "customers.age'), ("score", {})]
    chat = start(in_turn(Reply(calls=calls), "Sorry."))
    results = chat.say("hello").results.splitlines()
    for result, said in zip(results, ("Did you mean 'score'", "`query` is missing", "cut off", "no task"), strict=True):
        assert said in result


def test_a_model_opens_a_database_only_with_consent_and_without_seeing_its_password(start):
    chat = start(in_turn(call("open_database", source="postgresql://ann:***@127.0.0.1/shop"), "I did not."))
    turn = chat.say("open postgresql://ann:s3cret@127.0.0.1/shop.", consent="n")
    assert turn.questions == ["Open postgresql://ann:***@127.0.0.1/shop? [y/N] "]
    assert "s3cret" not in turn.sent + (chat.session.folder / "session.json").read_text()


def test_the_token_budget_ends_the_conversation_but_not_the_commands(start):
    chat = start(lambda request: Reply("Hello.", tokens=(90, 10)), token_budget=100)
    chat.say("hello")
    assert "has used its 100 tokens" in chat.say("again").screen
    assert "orders" in chat.say("/tables").screen


def test_a_models_words_stay_text(start):
    screen = start(lambda request: "a \x1b[2J b &#27;[2J <script>c</script> [red]d").say("hello").screen
    assert "\x1b" not in screen
    assert "script>c" in screen
    assert "[red]d" in screen


@pytest.mark.parametrize("share", ["schema", "rows"])
def test_share_bounds_results_and_errors_whoever_ran_the_action(start, share):
    """The whole conversation covers `stats`."""
    calls = [
        ("run_query", {"sql": "SELECT status, count(*) FROM orders GROUP BY 1"}),
        ("set_task", {"query": CHURN}),
        ("add_feature", {"sql": RETURNED}),
        ("add_feature", {"sql": "SELECT CAST(entity.name AS INT) AS n"}),
        ("describe_database", {"table": "orders"}),
        *((tool, {}) for tool in ("list_features", "show_errors", "show_status")),
    ]
    chat = start(in_turn(Reply(calls=calls), "Done."), llm="anthropic:any", share=share)
    assert "CANARY" in chat.say("/tables orders").screen
    turn = chat.say("look around")
    assert "CANARY" in turn.screen
    assert "I ran /tables" in turn.sent
    assert "returned_last is kept" in turn.results
    assert ("CANARY" in turn.sent) == (share == "rows")
    assert ('"sent"' in turn.results) == (share != "schema")
    assert bool(re.search(r"\d\.\d{3}|\d%|\d rows", turn.results.replace("under 10 rows", ""))) == (share != "schema")
