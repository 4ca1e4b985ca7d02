"""What release 0.1.0 stored still opens.

The archive has a generated shop, a finished chat about it, and `scores.csv`, all written by that release. Its model
reads the undated table `ratings`, which a new run leaves out.
"""

import io
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import relforge
from relforge.cli import main

RUN, AT = "home/chats/old/run-1", "2023-12-31"
CHURN = "COUNT(orders.*, 0, 30, days) = 0 FOR EACH customers"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format_1.tar.xz"), tmp_path, filter="data")
    session = tmp_path / "home/chats/old/session.json"
    session.write_text(session.read_text().replace('"source": "shop"', f'"source": "{tmp_path / "shop"}"'))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RELFORGE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("RELFORGE_LLM", raising=False)


def assert_as_before(scores):
    assert list(scores.prediction) == pytest.approx(pd.read_csv("scores.csv").prediction, abs=1e-6)


def test_a_run_predicts_as_it_did():
    run = relforge.load(RUN)
    assert run.result.format_version == 1 and "ratings" in run.sql()
    assert_as_before(run.predict("shop", at=AT))


def test_a_chat_scores_as_it_did_and_goes_on_under_the_present_rules(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"/score again.csv {AT}\n/run 1\n/finish"))
    assert main(["chat", "--session", "old"]) == 0
    assert_as_before(pd.read_csv("again.csv"))
    assert "round 2" in capsys.readouterr().out
    run = relforge.load(RUN)
    assert run.result.format_version == 2 and "ratings" not in run.sql()


def test_an_unfinished_run_resumes():
    Path(RUN, "result.json").unlink()
    run = relforge.run("shop", CHURN, RUN, resume=True, memory_dir=next(Path("home/memory").iterdir()))
    assert run.result.test > 0.65 and "ratings" not in run.sql()
