"""report.html and the notebook's card, for each type of task, on a database whose every name is markup."""

import shutil
import subprocess
import threading
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

import relforge
from relforge import jsonl
from relforge.agents.roles import Trial
from relforge.database.schema import Schema
from relforge.features.feature import Feature
from relforge.runs.report import scores, write_report

HOSTILE = "\"'></pre></title></svg><img src=/asked><script>document.write(6*7+'ran')</script>{{6*7}}"
OWNER, ITEM, PRICE, COLOUR, COPY = (f"<img src=/{name}>" for name in ("owner", "item", "price", "colour", "copy"))
SCHEMA = {
    OWNER: {"primary_key": ["id"]},
    ITEM: {"primary_key": ["id"], "foreign_keys": [{"columns": ["<img>"], "references": OWNER}]},
}
TAGS = """html head meta link title style body div h1 h2 h3 p span strong code pre ul li dl dt dd table thead tbody tr
th td figure figcaption details summary svg g path line rect circle text"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text

    def assert_inert(self):
        assert {tag for tag, _ in self.elements} <= set(TAGS.split())
        attributes = [(name, value) for _, given in self.elements for name, value in given.items()]
        assert {value for name, value in attributes if name in ("href", "src") or name.startswith("on")} <= {"data:,"}
        assert "url(" not in self.text
        assert "@import" not in self.text


@pytest.fixture(scope="module", params=["binary", "multiclass", "regression"])
def run(request, tmp_path_factory):
    random, size = np.random.default_rng(0), 200
    items = pd.DataFrame(
        {"id": range(3 * size), "<img>": np.arange(3 * size) // 3, PRICE: random.normal(size=3 * size)}
    )
    owners = pd.DataFrame({"id": range(size), COLOUR: random.choice([HOSTILE, "plain"], size)})
    level = items.groupby("<img>")[PRICE].mean() + (owners[COLOUR] == HOSTILE) + random.normal(0, 0.3, size)
    classes = np.array([HOSTILE, "middle", "high"])[np.digitize(level, [0, 1])]
    owners[COPY] = {"binary": level > 0.5, "multiclass": classes, "regression": level}[request.param]
    task = relforge.Task(
        description=HOSTILE, entity=OWNER, labels=pd.DataFrame({"id": owners.id, "label": owners[COPY]})
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELFORGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        database = relforge.connect({OWNER: owners, ITEM: items}, Schema(tables=SCHEMA))
        run = relforge.run(database, task, tmp_path_factory.mktemp("run"), rounds=1, llm=None)
    written = Feature(name=HOSTILE, sql=HOSTILE, reason=HOSTILE, origin="model")
    failures = [{"error": f"refused {HOSTILE}"}, {"error": "CANARY", "may_quote_cells": True}]
    jsonl.append(
        run.folder / "trials.jsonl", [Trial(round=2, feature=written, outcome="failed", **f) for f in failures]
    )
    write_report(run)
    return run


@pytest.fixture(scope="module")
def page(run):
    return Page((run.folder / "report.html").read_text(encoding="utf-8"))


def test_names_stay_text_and_nothing_is_fetched(run, page):
    page.assert_inert()
    assert all(name in page.text for name in (HOSTILE, OWNER, ITEM, PRICE, f"refused {HOSTILE}"))
    assert "CANARY" not in page.text


def test_it_tells_the_scores_the_features_and_what_was_left_out(run, page):
    result, charts = run.result, {given.get("aria-label") for _, given in page.elements}
    assert all(
        scores.number(score) in page.text for score in (result.test, result.baseline_test, *result.test_interval)
    )
    first = "Residuals" if result.type == "regression" else "ROC curve"
    assert {first, "Calibration", "Lift", "Score by round", "Tables and foreign keys"} <= charts
    for column in run.kept.columns:
        assert column.meaning in page.text
        assert f"Effect of {column.name}" in charts
    assert f'FROM "{ITEM}"' in page.text
    assert f"{OWNER}.{COPY}: {result.left_out[f'{OWNER}.{COPY}']}" in page.text
    assert not [value for _, given in page.elements for value in given.values() if "nan" in (value or "").split()]


def test_a_loaded_run_shows_itself_in_a_notebook(run):
    card = Page(relforge.load(run.folder)._repr_html_())
    card.assert_inert()
    assert all(text in card.text for text in (HOSTILE, scores.number(run.result.test), run.kept.columns[0].meaning))


def test_a_browser_asks_for_nothing_but_the_page(run, tmp_path):
    """The page's content policy is taken out, so that it cannot hide a request."""
    if run.result.type != "multiclass":
        pytest.skip("one type is enough, and this one shows the most names")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    html, asked = (run.folder / "report.html").read_text(encoding="utf-8"), []
    (tmp_path / "page.html").write_text(html.replace("Content-Security-Policy", ""), encoding="utf-8")

    class Recorder(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    browser = ["chromium", "--headless", "--no-sandbox", "--no-proxy-server", f"--user-data-dir={tmp_path}/b", *offline]
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Recorder, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/page.html"
        try:
            shown = subprocess.run(
                [*browser, "--dump-dom", address], capture_output=True, text=True, timeout=120
            ).stdout
        finally:
            server.shutdown()
    assert asked == ["/page.html"]
    Page(shown).assert_inert()
    assert HOSTILE in Page(shown).text
    assert "42ran" not in shown
