import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

from relforge.cli import main
from relforge.errors import InputError
from relforge.evals.bench.batch import claimed, plan, unfinished
from relforge.evals.bench.cases import Finder
from relforge.evals.bench.pool import Limits, run_jobs
from relforge.settings import Settings
from tests.evals.batches import run_here, write_club

OWN = Path(__file__).with_name("own_methods.py")


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("It never happened.")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_batch_resumes_to_the_same_table(club, tmp_path, capsys):
    gate, out = tmp_path / "gate", tmp_path / "killed"
    gate.touch()
    command = ["bench", str(club), "--methods", f"{OWN}:Guess", "--out", str(out)]
    with subprocess.Popen([sys.executable, "-m", "relforge", *command], env=os.environ | {"GATE": str(gate)}) as batch:
        try:
            wait_for(gate.read_text)
            job = psutil.Process(int(gate.read_text()))
        finally:
            batch.kill()
    wait_for(lambda: has_ended(job))

    assert main(command) == 0
    assert "1 jobs to run, and 1 already done" in capsys.readouterr().err
    run_here([club], [f"{OWN}:Guess"], tmp_path / "whole", Finder())
    assert main(["bench", "--out", str(tmp_path / "whole")]) == 0
    resumed, whole = (pd.read_csv(tmp_path / name / "results.csv") for name in ("killed", "whole"))
    assert list(resumed["split"]) == ["split_0", "split_1"] and resumed["test"].notna().all()
    pd.testing.assert_frame_equal(resumed.drop(columns="seconds"), whole.drop(columns="seconds"))


def test_failures_are_recorded_and_tried_again(club, tmp_path):
    cases = Finder(split="split_0").find([str(club)])
    jobs = plan(cases, [f"{OWN}:Crash", f"{OWN}:Hog"], 1, Settings(), tmp_path / "out")
    crashed, hogged = run_jobs(jobs, Limits(gigabytes=0.7, seconds=100))
    assert (crashed.status, hogged.status) == ("failed", "out of memory") and "status 7" in crashed.error
    assert [outcome.status for outcome in run_jobs(jobs[1:], Limits(seconds=0.3))] == ["out of time"]
    assert unfinished(jobs, tmp_path / "out") == jobs


def test_methods_get_no_test_labels_and_must_answer_every_row(club, tmp_path):
    peek, short = run_here([club], [f"{OWN}:Peek", f"{OWN}:Short"], tmp_path / "out")
    assert peek.test == 0.5
    assert short.status == "failed" and "(35,)" in short.error


def test_results_of_other_data_or_settings_are_never_mixed_in(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    task, out = write_club(tmp_path / "club"), tmp_path / "out"
    run_here([task], [f"{OWN}:Guess"], out)

    def left(methods, **settings):
        jobs = plan(Finder().find([str(task)]), methods, 1, Settings(**settings), out)
        return [(job.outcome.method, job.outcome.split) for job in unfinished(jobs, out)]

    assert left([f"{OWN}:Guess", "paper"], llm="openai:any") == [
        ("paper", "split_0"),
        (f"{OWN}:Guess", "split_1"),
        ("paper", "split_1"),
    ]
    with pytest.raises(InputError, match="another `time_budget`"):
        left([f"{OWN}:Guess"], time_budget=5)
    pd.DataFrame({"id": range(40), "budget": 0.0}).to_parquet(tmp_path / "club" / "db" / "teams.parquet")
    with pytest.raises(InputError, match="has changed"):
        left(["lightgbm"])


def test_a_folder_in_other_use_is_refused(tmp_path):
    with claimed(tmp_path / "out"), pytest.raises(InputError, match="Another batch"), claimed(tmp_path / "out"):
        pass
    with pytest.raises(InputError, match="something other"), claimed(tmp_path):
        pass


def test_suites_patterns_and_splits(club, tmp_path):
    (tmp_path / "own.yaml").write_text(f"entity: people\npredict: people.age\nsource: {club.parents[1] / 'db'}")
    (tmp_path / "suite.yaml").write_text(f"tasks:\n- {club.parent}/*.yaml\n- own.yaml\n- {club}\n- ctu:SAP")
    found = {case.name: case for case in Finder().find([str(tmp_path / "suite.yaml")])}
    own = f"{tmp_path.name}/own"
    assert list(found) == ["club/stays", own, "ctu:sap/original", "ctu:sap/sales", "ctu:sap/sales-temporal"]
    assert found["club/stays"].splits == ["split_0", "split_1"] and found[own].splits == [None]
    assert found["club/stays"].source == found[own].source
    (tmp_path / "own.yaml").write_text("entity: people\npredict: people.age")
    with pytest.raises(InputError, match="names no database"):
        Finder().find([str(tmp_path / "own.yaml")])


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("lightgmb", "Did you mean 'lightgbm'"),
        ("paper@instances", "has no value"),
        ("paper@instances=99", "instances"),
        ("lightgbm@depth=3", "depth"),
        ("dbformer@layers=0", "layers"),
        ("single-shot", "--llm"),
        ("in-context@examples=0", "examples"),
        (f"{OWN}:Path", "no class Path"),
        ("absent.py:Mine", "Cannot load"),
    ],
)
def test_a_bad_method_is_refused_before_anything_runs(club, tmp_path, capsys, method, message):
    assert main(["bench", str(club), "--methods", f"xgboost,{method}", "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--methods", "featllm", "--llm", "openai:any"], "--share rows"),
        (["--methods", "paper", "--llm", "other:any"], "Cannot use the model"),
        (["--methods", "lightgbm", "--split", "split_7"], "no split column"),
        (["--methods", "paper", "--llm", "openai:any", "--replay", "absent"], "no batch to replay"),
    ],
)
def test_bad_options_are_refused(club, tmp_path, capsys, options, message):
    assert main(["bench", str(club), *options, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err


def test_jobs_that_share_a_launcher_score_as_they_do_alone(club, tmp_path):
    jobs = plan(Finder().find([str(club)]), ["xgboost-joined", "lightgbm-joined"], 1, Settings(), tmp_path / "out")
    alone = run_here([club], ["xgboost-joined", "lightgbm-joined"], tmp_path / "alone", Finder())
    assert [outcome.test for outcome in run_jobs(jobs, Limits(threads=2, seconds=100))] == [o.test for o in alone]


def test_the_listing(capsys):
    assert main(["bench", "--list"]) == 0
    listed = capsys.readouterr().out
    assert "| resnet-sage-grid-2 |" in listed and listed.count("| ctu:") == 71
