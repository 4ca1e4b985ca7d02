"""Whole runs against scripted models. They test the wiring, not the quality of any model."""

import itertools
import json
import shutil

import pytest

from relforge import InputError
from relforge.errors import ProviderError
from tests.agents.club import PLANTED, TASK, feature, filler, of, run, team, trials
from tests.provider_server import Failure, Reply, call, in_turn

CAST = "SELECT CAST(entity.name AS INT) AS n"
TOOL_CALLS = [
    ("describe_table", {"table": "visits"}),
    ("run_query", {"sql": "SELECT room, count(*) FROM visits GROUP BY 1"}),
    ("run_query", {"sql": "SELECT CAST(name AS INT) FROM members GROUP BY 1"}),
    ("weak_spots", {}),
    ("unused_tables", {}),
    ("try_features", {"features": [feature("cast", CAST), feature("copy", "SELECT min(room) AS r FROM visits")]}),
    ("validate_features", {"features": [feature("coded", PLANTED)]}),
]


def explorer(request):
    if request.results or request.must_call:
        return call("answer", keep=["coded"], features=[feature("cast", CAST)])
    return Reply(calls=TOOL_CALLS)


@pytest.fixture(scope="module", params=[("openai:any", "stats"), ("anthropic:any", "schema")], ids=lambda p: p[1])
def explored(request, tmp_path_factory):
    folder, (llm, share) = tmp_path_factory.mktemp("explored"), request.param
    settings = {"llm": llm, "share": share, "instances": 1, "memory_dir": folder / "memory"}
    return *run(team(explorer), folder / "run", **settings), settings


def test_a_feature_found_with_tools_lifts_the_model(explored):
    finished, requests, _ = explored
    assert "coded: helps" in of("generator", requests)[1].results[-1]
    assert trials(finished.folder)["coded"]["outcome"] == "kept"
    assert finished.result.test > 0.85
    assert finished.result.llm.calls == len(requests)


def test_no_request_holds_a_rare_cell(explored):
    finished, requests, settings = explored
    sent = json.dumps([request.body for request in requests]).lower()
    assert "CANARY" in trials(finished.folder)["cast"]["error"]
    assert "canary" not in sent
    assert ("pool" in sent) == (settings["share"] == "stats")


def test_a_resumed_run_repeats_no_call(explored, tmp_path):
    finished, _, settings = explored
    if settings["share"] == "schema":
        pytest.skip("one provider is enough")
    shutil.copytree(finished.folder, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints*", "result.json"))
    again, requests = run(team(explorer), tmp_path / "run", resume=True, **settings)
    assert not requests
    assert again.result.test == finished.result.test


def test_a_lesson_is_proposed_and_validated_again_in_another_run(explored, tmp_path):
    *_, settings = explored
    stricter = settings | {"share": "schema", "preset": "paper"}
    _, requests = run(team(lambda request: call("answer")), tmp_path, **stricter)
    recalled = settings["share"] == "schema"
    assert ("seventh letter" in of("generator", requests)[0].text) == recalled
    assert [trial["outcome"] for trial in trials(tmp_path).values()] == ["kept"] * recalled


BAD = {
    "drop": "DROP TABLE visits",
    "two": "SELECT 1 AS a; SELECT 2 AS b",
    "file": "SELECT count(*) AS n FROM read_csv('members.csv')",
    "labels": "SELECT avg(label) AS n FROM training_labels",
    "hidden": "SELECT entity.leaves AS n",
    "clock": "SELECT epoch(now()) AS n",
    "chance": "SELECT random() AS n",
    "rows": "SELECT v.fee FROM visits v WHERE v.member = entity.id",
    "slow": "SELECT sum(sin(a.fee * b.fee * c.fee * d.fee)) AS n FROM visits a, visits b, visits c, visits d",
    "large": "SELECT length(repeat(repeat('x', 4000000), 1000 + entity.age % 2)) AS n",
}


def test_bad_proposals_and_broken_replies_lose_nothing_else(tmp_path):
    bad = [feature(name, sql) for name, sql in BAD.items()]
    scripts = {
        "stubborn": lambda request: call("answer", features=bad[:8]),
        "greedy": lambda request: call("answer", features=bad[8:]),
        "prose": lambda request: "I would count the visits.",
        "clumsy": in_turn(
            Reply(calls=[("answer", '{"features": [{"name": "co')]),
            call(
                "answer", features=json.dumps([feature("coded", PLANTED), feature("mended", "SELECT entity.ag AS a")])
            ),
            call("answer", features=[feature("mended", "SELECT entity.age % 7 AS a")]),
        ),
        "namesake": lambda request: call("answer", features=[filler(1) | {"name": "coded"}, feature("again", PLANTED)]),
    }
    models = {f"generator-{i + 1}": f"openai:{name}" for i, name in enumerate(scripts)}
    script = team(lambda request: scripts[request.model](request))
    finished, requests = run(script, tmp_path, instances=5, role_llms=models, query_timeout=2, memory_limit=1)
    tried = trials(tmp_path)
    assert {name for name, trial in tried.items() if trial["outcome"] == "failed"} == set(BAD)
    assert "too long" in tried["slow"]["error"] and "memory" in tried["large"]["error"]
    _, repair = (request for request in requests if request.model == "stubborn")
    assert all(tried[name]["error"] in repair.text for name in list(BAD)[:8])
    assert tried["coded"]["outcome"] == "kept" and tried["mended"]["feature"]["sql"].startswith("SELECT entity.age %")
    assert "again" not in tried and sum(name.startswith("coded_") for name in tried) == 1
    assert finished.result.test > 0.85


def paper_generator():
    numbers = itertools.count()
    return lambda request: call("answer", features=[feature("coded", PLANTED), *(filler(next(numbers)) for _ in "abc")])


def test_the_paper_preset(tmp_path):
    _, requests = run(team(paper_generator()), tmp_path, preset="paper", rounds=2)
    first, last = of("generator", requests)[:3], of("generator", requests)[-1]
    assert sorted(request.body["temperature"] for request in first) == [0.2, 0.4, 0.6]
    assert list(last.tools) == ["answer"] and "note VARCHAR" in last.system and "fee DOUBLE" not in last.system
    outcomes = [trial["outcome"] for trial in trials(tmp_path).values() if trial["round"] == 1]
    assert len(outcomes) == 7 and outcomes.count("passed over") == 4
    assert all("coded [kept]" in of(name, requests)[-1].text for name in ("schema", "generator", "filter"))


def test_the_ablations(tmp_path):
    script = team(paper_generator())
    _, requests = run(script, tmp_path / "a", preset="paper", schema_selection=False, reasoning_filter=False)
    assert requests == of("generator", requests) and "fee DOUBLE" in requests[0].system
    assert sum(trial["outcome"] != "passed over" for trial in trials(tmp_path / "a").values()) == 3
    _, requests = run(script, tmp_path / "b", preset="paper", feedback=False, rounds=2)
    assert len(of("schema", requests)) == 2
    assert not any("[kept]" in request.text or "It scores" in request.text for request in requests)


@pytest.mark.parametrize("reply", [Failure(401), "Only prose."])
def test_a_failed_model_is_no_successful_run(tmp_path, reply):
    for resume in (False, True):
        with pytest.raises(ProviderError):
            run(lambda request: reply, tmp_path, preset="paper", share="schema", resume=resume)
    assert not (tmp_path / "result.json").exists()


def test_a_spent_token_budget_keeps_what_was_paid_for(tmp_path):
    script = team(lambda request: call("try_features", features=[feature("coded", PLANTED)]))
    finished, requests = run(script, tmp_path, instances=1, token_budget=100)
    assert len(requests) == 1 and finished.result.stopped == "the token budget ended"
    assert trials(tmp_path)["coded"]["outcome"] == "kept"


def test_a_silent_provider_is_left_when_time_ends(tmp_path):
    finished, _ = run(lambda request: Reply(fault="hang"), tmp_path, preset="paper", share="schema", time_budget=4)
    assert finished.result.stopped == "the time budget ended"


def test_a_question_becomes_a_checked_query_once(tmp_path):
    queries = ["members.leafs FOR EACH members", "members.name FOR EACH members", TASK]
    script = team(lambda request: call("answer"), in_turn(*(call("answer", query=query) for query in queries)))
    events, settings = [], {"ask": "Who will leave?", "preset": "paper", "share": "schema", "instances": 1}
    finished, requests = run(script, tmp_path, None, progress=events.append, **settings)
    assert [event.text for event in events if event.agent == "query"] == queries
    assert "Did you mean 'leaves'" in requests[2].text and "CANARY" not in requests[2].text
    assert finished.manifest.task.predict == "members.leaves" and finished.result.llm.calls == len(requests)
    assert not run(script, tmp_path, None, resume=True, **settings)[1]


@pytest.mark.parametrize(
    ("answer", "llm", "message"),
    [
        ({"obstacle": "There is no weather."}, "openai:any", "There is no weather"),
        ({"query": "rain.mm FOR EACH rain"}, "openai:any", "'rain', which does not exist"),
        ({}, None, "needs a model"),
    ],
)
def test_a_question_that_cannot_be_answered(tmp_path, answer, llm, message):
    with pytest.raises(InputError, match=message):
        run(lambda request: call("answer", **answer), tmp_path / "run", None, ask="Will it rain?", llm=llm)
    assert not (tmp_path / "run").exists()
