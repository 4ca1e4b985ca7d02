"""A stopped run resumes to the same result, and pays for no reply twice.

To resume from every write of the run, not only a few, set RELFORGE_TEST_STAGES to a range such as 0:100.
"""

import os
import shutil
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

from relforge import InputError
from relforge.cli import main
from relforge.errors import ProviderError
from tests.agents import club
from tests.faults.scenario import SCRIPT, command, outcome, paid, run
from tests.provider_server import Failure, ProviderServer, Reply

STAGES = ["shortlist", "checkpoint"]


def test_a_kill_after_any_write(whole, tmp_path):
    stages = [next(stage for stage in reversed(whole.stages) if name in stage[0]) for name in STAGES]
    if chosen := os.environ.get("RELFORGE_TEST_STAGES"):
        stages = whole.stages[slice(*map(int, chosen.split(":")))]
    for name, stage in stages:
        folder = shutil.copytree(stage, tmp_path / stage.name)
        _, requests = run(whole.source, folder, resume=True)
        assert len(requests) == len(whole.requests) - paid(stage), (stage.name, name)
        assert outcome(folder) == outcome(whole.folder), (stage.name, name)
        assert (folder / "task.yaml").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_ctrl_c_and_then_sigkill_while_the_model_is_silent(whole, tmp_path):
    folder = tmp_path / "run"
    (scratch := tmp_path / "scratch").mkdir()

    def stop(how, is_silent, calls):
        waiting = []

        def script(request):
            if not is_silent(request):
                return SCRIPT(request)
            waiting.append(request)
            return Reply(fault="hang")

        with ProviderServer(script) as server:
            process = subprocess.Popen(
                [sys.executable, "-m", "relforge", *command(whole.source, folder, "--resume", "--llm-timeout=900")],
                env=os.environ | server.env | {"TMPDIR": str(scratch)},
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
            )
            try:
                while len(waiting) < calls:
                    assert process.poll() is None, process.stderr.read()
                    time.sleep(0.05)
                assert main(command(whole.source, folder, "--resume")) == 2  # the folder is taken
                workers = psutil.Process(process.pid).children()
                os.killpg(process.pid, how)
                _, shown = process.communicate(timeout=60)
            finally:
                process.kill()
        assert workers and not [w for w in psutil.wait_procs(workers, 2)[1] if w.status() != psutil.STATUS_ZOMBIE]
        return process.returncode, shown

    with ProviderServer(SCRIPT) as unused, pytest.MonkeyPatch.context() as patch:
        unused.install(patch)
        status, shown = stop(signal.SIGINT, lambda request: request.results, calls=2)
        assert status == 130 and "--resume" in shown and "Traceback" not in shown
        assert (folder / "trials.jsonl").read_text() and not list(scratch.iterdir())
        stop(signal.SIGKILL, lambda request: club.role(request) == "feedback", calls=1)
    assert not unused.requests and len(run(whole.source, folder, resume=True)[1]) == 1
    assert outcome(folder) == outcome(whole.folder)


def test_ctrl_c_inside_a_query_is_no_crash():
    code = """
import duckdb, signal, threading, sys
from relforge.interrupts import on_ctrl_c
signal.signal(signal.SIGINT, signal.default_int_handler)
connection = duckdb.connect(config={"threads": 1})
try:
    with on_ctrl_c(connection.interrupt):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        connection.execute("SELECT sum(sin(i)) FROM range(1000000000000) AS t(i)").fetchall()
except KeyboardInterrupt:
    sys.exit(130)
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 130


def test_a_mistyped_model_is_corrected_without_losing_the_library_rounds(whole, tmp_path):
    with pytest.raises(ProviderError, match="Check the model's name"):
        run(whole.source, tmp_path, lambda request: Failure(404), llm="openai:typo")
    assert (tmp_path / "trials.jsonl").read_text() and not (tmp_path / "result.json").exists()
    events = []
    run(whole.source, tmp_path, resume=True, progress=events.append)
    assert outcome(tmp_path) == outcome(whole.folder) and not [event for event in events if event.round == 1]


def test_a_change_is_noticed(whole, copy, tmp_path):
    source = shutil.copytree(whole.source, tmp_path / "moved")
    assert not run(source, copy, resume=True, token_budget=10**6)[1]
    changes = {"`seed`": {"seed": 1}, "`llm`": {"llm": "openai:b"}, "task's": {"task": "members.age FOR EACH members"}}
    for named, change in changes.items():
        with pytest.raises(InputError, match=named):
            run(source, copy, resume=True, **change)
    visits = pd.read_parquet(source / "visits.parquet")
    visits.loc[7, "fee"] += 1
    visits.to_parquet(source / "visits.parquet")
    with pytest.raises(InputError, match="the table visits changed"):
        run(source, copy, resume=True)
    assert outcome(copy) == outcome(whole.folder)
