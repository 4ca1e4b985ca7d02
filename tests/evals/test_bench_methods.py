"""Every method, end to end. Scripted models test the wiring, not the quality of any model."""

import re
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import relforge
from relforge.database.engine import Engine
from relforge.database.profile import profile
from relforge.database.schema import Schema
from relforge.database.visibility import Timeline, Visibility
from relforge.evals.bench.cases import Finder
from relforge.evals.bench.report import write_report
from relforge.evals.bench.results import Results
from relforge.evals.bench.row_texts import row_texts
from relforge.features.compute import Computer
from relforge.features.library.catalog import Catalog
from relforge.features.worker import Worker
from tests.evals.batches import run_here
from tests.provider_server import ProviderServer, Reply, call

MODEL = {"llm": "openai:any", "share": "rows"}
PLANTED = (
    "SELECT (SELECT avg(v.minutes) FROM visits v WHERE v.person = entity.id)"
    " + (SELECT max(t.budget) FROM teams t WHERE t.id = entity.team) AS keenness"
)
FEATURES = [{"name": "keenness", "sql": PLANTED}, {"name": "broken", "sql": "SELECT nothing FROM visits"}]
RULES = ["entity.age > 0", "entity.nothing > 0", "(SELECT avg(minutes) FROM visits WHERE person = entity.id) > 0"]


def script(request):
    fields = request.tools["answer"]["properties"]
    if "value" in fields:
        row = request.messages[-1]["text"]
        budget, minutes = (float(re.search(rf"{name}=(\S+)", row)[1]) for name in ("budget", "minutes"))
        return call("answer", value=float(budget + minutes > 0))
    answers = {
        "tables": [{"table": "visits"}, {"table": "teams"}],
        "features": FEATURES,
        "names": ["keenness"],
        "lessons": ["Minutes matter."],
        "rules": RULES,
        "reasoning": "Keen people stay.",
    }
    return call("answer", **{name: answers[name] for name in fields if name in answers})


@pytest.fixture
def server(monkeypatch):
    with ProviderServer(script) as server:
        server.install(monkeypatch)
        yield server


@pytest.fixture
def quick_worker(monkeypatch):
    """Computes written features in this process, which saves starting two for each job."""

    def compute(worker, feature, deadline=None):
        with Computer(*worker.inputs) as computer:
            return computer.compute([feature])[feature.id]

    def start(worker, timeline, rows, *limits, original=Worker.__init__):
        original(worker, timeline, rows, *limits)
        worker.inputs = timeline, rows

    monkeypatch.setattr(Worker, "__init__", start)
    monkeypatch.setattr(Worker, "compute", compute)


def test_each_baseline_sees_what_it_should(club, tmp_path):
    methods = ["lightgbm", "xgboost", "lightgbm-joined", "xgboost-joined", "propositionalization"]
    outcomes = run_here([club], methods, tmp_path, memory_dir=tmp_path / "memory", **MODEL)
    alone, joined, aggregated = ([outcome.test for outcome in outcomes[i : i + 2]] for i in (0, 2, 4))
    assert max(alone) < min(joined) and max(joined) < min(aggregated) and min(aggregated) > 0.85
    assert {(outcome.llm.replies, outcome.memory) for outcome in outcomes} == {("absent", "fresh")}


def test_the_manuals_own_method(club, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "bench.md").read_text(encoding="utf-8")
    (tmp_path / "mine.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    [outcome] = run_here([club], [f"{tmp_path}/mine.py:Aggregates@learner=lightgbm"], tmp_path / "out")
    assert outcome.test > 0.85


def test_the_networks(club, tmp_path):
    pytest.importorskip("torch_frame")
    methods = ["resnet@steps=40", "resnet-joined@steps=40", "linear-sage@steps=40", "linear-sage-grid-2@steps=2"]
    alone, joined, graph, grid = run_here([club], methods, tmp_path)
    assert alone.test < joined.test < graph.test and grid.status == "ok"


def test_the_default_run_with_and_without_a_model(club, tmp_path, server):
    methods = ["relforge@instances=1@rounds=1", "relforge-builtin@rounds=1"]
    backed, builtin = run_here([club], methods, tmp_path, **MODEL)
    assert (backed.llm.replies, backed.llm.calls, builtin.llm.replies) == ("live", len(server.requests), "absent")
    assert backed.test == relforge.load(backed.folder(tmp_path) / "run").result.test > 0.85 < builtin.test


def test_the_paper_and_its_ablations(club, tmp_path, server, quick_worker):
    methods = ["paper@instances=1", "paper@instances=2", "paper-no-selection", "paper-no-filter", "paper-no-feedback"]
    outcomes = run_here([club], methods, tmp_path, rounds=1, **MODEL)
    assert all(outcome.test > 0.85 and outcome.llm.replies == "live" for outcome in outcomes)
    assert [outcome.instances for outcome in outcomes] == [1, 2, 3, 3, 3]
    assert outcomes[2].llm.calls == outcomes[3].llm.calls - 1
    write_report(Results(tmp_path))
    assert "by number of instances" in (tmp_path / "report.html").read_text()


def test_the_prompted_baselines_and_their_replay(club, tmp_path, server, quick_worker):
    methods = ["single-shot", "single-shot-steps", "in-context", "featllm@calls=2"]
    plain, steps, in_context, rules = live = run_here([club], methods, tmp_path / "live", **MODEL)
    assert [outcome.llm.calls for outcome in live] == [1, 1, 35, 2]
    assert min(plain.test, steps.test, in_context.test) > 0.85 > rules.test
    assert ["step by step" in request.text for request in server.requests[:2]] == [False, True]
    assert "1 of 2 features failed" in plain.caveats[0] and "2 of 3 rules" in rules.caveats[0]
    assert server.requests[2].system.count("LABEL: 1") == server.requests[2].system.count("LABEL: 0") == 4

    replayed = run_here([club], methods, tmp_path / "again", replay=tmp_path / "live", **MODEL)
    assert [(outcome.test, outcome.llm.replies) for outcome in replayed] == [(o.test, "replayed") for o in live]
    assert len(server.requests) == 39


@pytest.mark.parametrize(("label", "value"), [("age", 0.25), ("'c' || (id % 3)", 2)])
def test_in_context_on_numbers_and_classes_with_a_refused_row(club, tmp_path, server, label, value):
    task = tmp_path / "task.yaml"
    task.write_text(f"entity: people\nsource: {club.parents[1] / 'db'}\nsql: SELECT id, {label} AS label FROM people")
    server.script = lambda request: call("answer", value=value) if server.requests[1:] else Reply(stop="refusal")
    [outcome] = run_here([task], ["in-context@calls_at_once=1"], tmp_path / "out", Finder(), **MODEL)
    assert set(pd.read_parquet(outcome.folder(tmp_path / "out") / "predictions.parquet")["prediction"][1:]) == {value}
    assert f"1 of {outcome.test_rows} rows" in outcome.caveats[0]


def test_a_budget_that_ends_early_gives_no_score(club, tmp_path, server):
    [outcome] = run_here([club], ["in-context"], tmp_path, token_budget=10, **MODEL)
    assert outcome.status == "failed" and "Raise --token-budget" in outcome.error


def test_a_rows_text_holds_nothing_after_its_cutoff():
    days = pd.date_range("2024-01-01 09:00", periods=8)
    orders = pd.DataFrame({"shop": 71, "at": days, "amount": [day.day + 0.5 for day in days]})
    schema = {
        "shops": {"primary_key": ["id"]},
        "orders": {"time": "at", "foreign_keys": [{"columns": ["shop"], "references": "shops"}]},
    }
    frames = {"shops": pd.DataFrame({"id": [71], "area": [0.25]}), "orders": orders}
    with closing(Engine(relforge.connect(frames, schema=Schema(tables=schema)))) as engine:
        timeline = Timeline(engine, Visibility(entity="shops", timed=True))
        catalog = Catalog(timeline, profile(timeline), None, None, 3, 3, "binary", [0, 1])
        rows = pd.DataFrame({"id": 71, "cutoff": [days[6], pd.Timestamp("2023-01-01"), days[1]]})
        texts = row_texts(catalog, rows, linked=True)
    amounts = [re.findall(r"amount=(\d)", text) for text in texts]
    assert amounts == [["7", "6", "5", "4", "3"], [], ["2", "1"]]
    assert "orders: 7 rows" in texts[0] and "orders: 0 rows" in texts[1]
    assert all("area=0.25" in text and "71" not in text for text in texts)
