import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from relforge.errors import InputError, ProviderError
from relforge.llm import BudgetSpent, Client, Ledger, Tool, UnusableReply
from tests.provider_server import KEY, Failure, ProviderServer, Reply, call, in_turn


class Idea(BaseModel):
    name: str


class Ideas(BaseModel):
    ideas: list[Idea]


PROMPT = [("system", "You propose."), ("user", "Go.")]
IDEAS = {"ideas": [{"name": "a"}]}
EXPECTED = Ideas(**IDEAS)
GOOD = Reply(calls=[("answer", IDEAS)], tokens=(100, 10))
LOOK = Tool("look", "Look at a thing.", Idea, lambda args: f"saw {args.name}")


@pytest.fixture
def server(monkeypatch):
    with ProviderServer(in_turn(GOOD)) as server:
        server.install(monkeypatch)
        yield server


@pytest.fixture(params=["openai:m", "anthropic:m"])
def model(request):
    return request.param


@pytest.fixture
def log(tmp_path):
    return tmp_path / "exchanges.jsonl"


@pytest.fixture
def client(server, model, log):
    return Client(model, Ledger(log), timeout=20, temperature=0.5)


def test_a_reply_is_typed_counted_and_logged(server, client, log):
    assert client.ledger.source == "absent"
    assert client.reply("generator", PROMPT, Ideas) == EXPECTED
    ledger, [request] = client.ledger, server.requests
    assert (ledger.calls, ledger.input_tokens, ledger.output_tokens, ledger.source) == (1, 100, 10, "live")
    assert (request.system, request.must_call, request.body["temperature"]) == ("You propose.", "answer", 0.5)
    assert request.tools["answer"]["properties"]["ideas"]["items"]["additionalProperties"] is False
    assert json.dumps(request.body).count("cache_control") == (2 if request.provider == "anthropic" else 0)
    assert "You propose." in log.read_text() and KEY not in log.read_text()


def test_parallel_calls_run_and_the_last_step_must_answer(server, client):
    several = Reply(calls=[("look", {"name": "x"}), ("lok", {}), ("look", {"nom": 1})])
    server.script = lambda request: GOOD if request.must_call else several
    assert client.converse("generator", PROMPT, [LOOK], Ideas, max_steps=3) == EXPECTED
    assert [request.must_call for request in server.requests] == [None, None, "answer"]
    seen, unknown, invalid = server.requests[1].results
    assert seen == "saw x" and "Did you mean 'look'" in unknown and "name: Field required" in invalid


@pytest.mark.parametrize(
    "reply",
    [
        call("answer", ideas=json.dumps(IDEAS["ideas"])),
        call("answer", ideas=json.dumps([json.dumps({"name": "a"})])),
        f"Here {{you}} go:\n```json\n{json.dumps(IDEAS)}\n```\nEnjoy.",
        f"<tool_call>{json.dumps({'name': 'answer', 'arguments': IDEAS})}</tool_call>",
    ],
)
def test_a_near_miss_costs_no_second_call(server, client, reply):
    server.script = in_turn(reply)
    assert client.reply("generator", PROMPT, Ideas) == EXPECTED
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ("I think that recency matters.", "no tool call"),
        ("", "no tool call"),
        ('{"ideas": [{"name": "a"}, {"na', "cut off"),
        (Reply(calls=[("answer", {"ideas": []})], stop="length"), "cut off"),
        (Reply(calls=[("answer", {"ideas": []})], stop="context"), "cut off"),
        (call("answer", ideas="a and b"), "valid list"),
        (call("look", name="x"), "Only `answer`"),
    ],
)
def test_repair_is_bounded(server, client, reply, told):
    server.script = in_turn(reply, GOOD, reply)
    assert client.reply("generator", PROMPT, Ideas) == EXPECTED
    assert told in server.requests[1].text
    with pytest.raises(UnusableReply, match=told):
        client.reply("generator", PROMPT, Ideas)
    assert len(server.requests) == client.ledger.calls == 5


def test_broken_arguments_are_not_sent_back(server, log):
    server.script = in_turn(Reply(calls=[("answer", '{"ideas": [{"na')]), GOOD)
    assert Client("openai:m", Ledger(log), 20).reply("generator", PROMPT, Ideas) == EXPECTED
    assert not any(message["calls"] for message in server.requests[1].messages)


@pytest.mark.parametrize(
    "trouble",
    [
        Failure(429, headers={"Retry-After": "0.01"}),
        Failure(500),
        Failure(529),
        Reply(fault="cut"),
        Reply(fault="garbled"),
    ],
)
def test_passing_trouble_is_retried(server, client, trouble):
    server.script = in_turn(trouble, GOOD)
    assert client.reply("generator", PROMPT, Ideas) == EXPECTED
    assert (len(server.requests), client.ledger.calls) == (2, 1)


@pytest.mark.parametrize(
    ("trouble", "message", "requests"),
    [
        (Failure(401, f"Incorrect API key provided: {KEY}"), "_API_KEY", 1),
        (Failure(402), "billing", 1),
        (Failure(403), "region", 1),
        (Failure(413), "this long", 1),
        (Failure(429, "You exceeded your current quota, please check your plan"), "billing", 4),
        (Failure(404), "not found", 1),
        (Failure(429), "rate limit", 4),
        (Failure(529), "overloaded", 4),
        (Failure(400, "prompt is too long: 250000 tokens > 200000 maximum"), "larger context", 1),
        (Reply(fault="garbled"), "could be read", 4),
        (Reply(stop="refusal"), "refused", 1),
    ],
)
def test_lasting_trouble_is_one_clear_error(server, client, trouble, message, requests):
    server.script = in_turn(trouble)
    with pytest.raises(ProviderError, match=message) as failure:
        client.reply("generator", PROMPT, Ideas)
    assert KEY not in str(failure.value) and failure.value.__cause__ is None
    assert len(server.requests) == requests


def test_a_hang_ends(server, model, log, monkeypatch):
    monkeypatch.setattr("relforge.llm.provider.RETRIES", 0)
    server.script = in_turn(Reply(fault="hang"))
    with pytest.raises(ProviderError, match="--llm-timeout"):
        Client(model, Ledger(log), timeout=0.2).reply("generator", PROMPT, Ideas)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0.5 with this model."),
        ("tool_choice", "Thinking may not be enabled when tool_choice forces tool use."),
    ],
)
def test_a_rejected_setting_is_dropped_for_good(server, client, setting, message):
    server.script = lambda request: Failure(400, message) if setting in request.body else GOOD
    assert [client.reply("generator", PROMPT, Ideas) for _ in range(2)] == [EXPECTED] * 2
    assert len(server.requests) == 3


def test_a_model_without_tools_calls_them_in_text(server, client):
    def script(request):
        if request.tools:
            return Failure(400, "m does not support tools")
        assert "Look at a thing." in request.system
        return json.dumps(IDEAS if "saw x" in request.text else {"name": "look", "arguments": {"name": "x"}})

    server.script = script
    assert client.converse("generator", PROMPT, [LOOK], Ideas, max_steps=4) == EXPECTED


def test_tool_results_are_cut_to_fit_the_context(server, client):
    too_long = Failure(400, "This model's maximum context length is 1024 tokens.")
    server.script = lambda r: too_long if len(r.text) > 2000 else GOOD if r.results else call("look", name="x" * 5000)
    assert client.converse("generator", PROMPT, [LOOK], Ideas, max_steps=4) == EXPECTED
    assert "cut to fit" in server.requests[-1].results[0]


def test_the_chat_model_streams_text_and_calls(server, client):
    server.script = in_turn(Reply("A sentence in several pieces.", [("Idea", {"name": "streamed"})], tokens=(7, 3)))
    first, *rest = client.chat_model.bind_tools([Idea]).stream("Hello")
    whole = sum(rest, first)
    assert len(rest) > 4 and whole.text == "A sentence in several pieces."
    assert whole.tool_calls[0]["args"] == {"name": "streamed"} and whole.usage_metadata["total_tokens"] == 10


@pytest.mark.parametrize("fault", ["cut", "garbled"])
def test_a_stream_that_ends_early_is_no_reply(server, client, fault):
    server.script = in_turn(Reply("A long sentence. " * 20, fault=fault))
    with pytest.raises(Exception) as failure:  # the libraries have no common type
        list(client.chat_model.stream("Hello"))
    assert "dropped the connection" in str(client.explain(failure.value))


def test_half_a_character_in_a_reply_can_be_stored(server, client):
    server.script = in_turn(call("answer", ideas=[{"name": "a\ud83d"}]))
    assert client.reply("generator", PROMPT, Ideas).model_dump_json() == '{"ideas":[{"name":"a?"}]}'


def test_a_resumed_run_repeats_no_call(server, client, model, log):
    def run(client):
        return [client.converse("generator", PROMPT, [LOOK], Ideas, max_steps=3) for _ in range(2)]

    server.script = in_turn(call("look", name="x"), GOOD, call("answer", ideas=[]), Failure(401))
    first = run(client)
    with log.open("a") as file:
        file.write('{"request": {"mod')
    resumed = Client(model, Ledger(log), 20)
    assert run(resumed) == first == [EXPECTED, Ideas(ideas=[])]
    assert (len(server.requests), resumed.ledger.calls) == (3, 3)
    assert resumed.ledger.input_tokens == client.ledger.input_tokens
    server.script = in_turn(GOOD)
    resumed.reply("filter", PROMPT, Ideas)
    assert Ledger(log).calls == 4


def test_a_replay_never_calls_out(server, client, model, log, tmp_path):
    client.reply("generator", PROMPT, Ideas)
    replaying = Client(model, Ledger(tmp_path / "second.jsonl", replay=log), 20)
    assert replaying.reply("generator", PROMPT, Ideas) == EXPECTED
    with pytest.raises(ProviderError, match="holds no reply"):
        replaying.reply("generator", PROMPT, Ideas)
    assert (len(server.requests), replaying.ledger.source) == (1, "replayed")


def test_the_budget_is_checked_before_each_call(server, log):
    client = Client("openai:m", Ledger(log, token_budget=110), 20)
    client.reply("generator", PROMPT, Ideas)
    with pytest.raises(BudgetSpent):
        client.reply("filter", PROMPT, Ideas)
    assert len(server.requests) == 1


def test_threads_share_a_ledger(client, log):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: client.reply(f"generator {i}", PROMPT, Ideas), range(12)))
    assert client.ledger.input_tokens == Ledger(log).input_tokens == 1200


def test_only_a_local_server_needs_no_key(server, log, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert Client("OpenAI:gpt-6-codex:q4", Ledger(log), 20).reply("generator", PROMPT, Ideas) == EXPECTED
    assert server.requests[0].model == "gpt-6-codex:q4"
    monkeypatch.delenv("OPENAI_BASE_URL")
    for name, message in (("openai:m", "OPENAI_API_KEY"), ("gemini:m", "openai:NAME"), ("openai", "openai:NAME")):
        with pytest.raises(InputError, match=message):
            Client(name, Ledger(log), 20)


def test_importing_loads_no_provider():
    code = "import sys, relforge.llm; sys.exit(any(m.startswith(('langchain', 'openai')) for m in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
