"""Folders that are taken, damaged or full."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import relforge
from relforge import InputError, jsonl
from relforge.cli import main
from relforge.memory import Lesson
from relforge.runs.folder import locked
from tests.agents import club
from tests.faults.scenario import SCRIPT, command, outcome, run
from tests.provider_server import ProviderServer, call


@pytest.fixture
def cli(whole, monkeypatch, capsys):
    """Runs the scenario's command, and gives its status and last line."""

    def invoke(out, *more):
        status = main(command(whole.source, out, *more))
        return status, capsys.readouterr().err.strip().rpartition("\n")[2]

    with ProviderServer(SCRIPT) as invoke.server:
        invoke.server.install(monkeypatch)
        yield invoke


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_an_existing_out_is_never_overwritten(cli, copy, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    attempts = [([copy], "--resume"), ([tmp_path, "--resume"], "not empty"), ([tmp_path / "notes.txt"], "is a file")]
    for arguments, remedy in attempts:
        status, message = cli(*arguments)
        assert status == 2 and remedy in message
    assert contents(tmp_path) == before


def test_a_folder_that_was_taken_during_loading_is_left_alone(copy):
    with pytest.raises(InputError, match="not empty"), locked(copy, resume=False):
        pass


def test_any_damaged_file_is_named_or_not_needed(whole, copy):
    rows = club.tables()["members"][["id"]].head(3)
    database = relforge.connect(whole.source)
    expected, named = relforge.load(copy).predict(database, rows), set()
    for path, content in contents(copy).items():
        if path.suffix not in (".json", ".parquet") and path.parent.name != "model":
            continue
        halve(path)
        try:
            assert relforge.load(copy).predict(database, rows).equals(expected), path
        except InputError as error:
            assert str(path) in str(error)
            assert ("--resume" in str(error)) == (path.name != "run.json")
            named.add(path)
        path.write_bytes(content)
    assert named >= {copy / "run.json", copy / "features.json", *(copy / "model").iterdir()}


def test_resuming_mends_a_damaged_folder_for_nothing(cli, whole, copy):
    for name in ("predictions.parquet", "checkpoints.sqlite", "memory/lessons.jsonl", "trials.jsonl"):
        halve(copy / name)
    status, message = cli(copy, "--resume")
    assert status == 2 and "checkpoints.sqlite is damaged. Delete" in message
    for path in copy.glob("checkpoints.sqlite*"):
        path.unlink()
    assert cli(copy, "--resume")[0] == 0
    assert outcome(copy) == outcome(whole.folder) and not cli.server.requests


def test_a_full_disk_stops_the_run_and_loses_nothing(cli, whole, tmp_path):
    resource = pytest.importorskip("resource")
    stage = next(stage for name, stage in whole.stages if "shortlist" in name)
    folder, limits = shutil.copytree(stage, tmp_path / "run"), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (100, (folder / "checkpoints.sqlite-wal").stat().st_size + 5000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            status, message = cli(folder, "--resume")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert status == 1 and str(folder) in message and "--resume" in message and "damaged" not in message
    assert cli(folder, "--resume")[0] == 0
    assert outcome(folder) == outcome(whole.folder) and len(cli.server.requests) == len(whole.requests)


def test_a_source_that_vanishes_fails_the_run_and_not_its_features(whole, tmp_path):
    source = shutil.copytree(whole.source, tmp_path / "club")

    def remove(event):
        if event.agent == "filter":
            (source / "visits.parquet").unlink()

    with pytest.raises(OSError, match=r"visits\.parquet"):
        relforge.run(source, club.TASK, tmp_path / "run", progress=remove)
    assert '"outcome":"failed"' not in (tmp_path / "run" / "trials.jsonl").read_text()


def test_two_runs_share_a_damaged_memory(whole, tmp_path, monkeypatch):
    (memory := tmp_path / "memory").mkdir()
    lacking = '{"id": "a", "text": "", "run": "r", "task": "", "share": "schema", "kept": true, "feature": {}}\n'
    (memory / "lessons.jsonl").write_bytes(lacking.encode() + b'\x00\xff\n{"id": "to')
    (memory / "starts.jsonl").write_bytes(b"\x00" * 99)
    settings = {"llm": "openai:any", "preset": "paper", "rounds": 1, "instances": 1, "memory_dir": memory}
    with ProviderServer(club.team(lambda request: call("answer", features=[club.filler(1)]))) as server:
        server.install(monkeypatch)
        with ThreadPoolExecutor() as pool:
            runs = list(pool.map(lambda out: relforge.run(whole.source, club.TASK, tmp_path / out, **settings), "ab"))
    noted = [lesson.run for lesson in jsonl.read(memory / "lessons.jsonl", Lesson)]
    assert sorted(noted) == sorted(finished.manifest.id for finished in runs)


def test_an_unusable_memory_leaves_no_folder(whole, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot keep memory"):
        run(whole.source, tmp_path / "run", memory_dir=tmp_path / "file")
    assert not (tmp_path / "run").exists()
