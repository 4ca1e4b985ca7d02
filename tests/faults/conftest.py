import shutil
import threading
from types import SimpleNamespace

import pytest
import yaml
from langgraph.checkpoint.sqlite import SqliteSaver

from relforge import jsonl
from relforge.runs import records
from tests.agents import club
from tests.faults.scenario import run


@pytest.fixture(scope="package")
def whole(tmp_path_factory):
    """An undisturbed run, and a copy of its folder after each write: what a kill at that moment would leave."""
    home = tmp_path_factory.mktemp("whole")
    (source := home / "club").mkdir()
    for name, frame in club.tables().items():
        frame.to_parquet(source / f"{name}.parquet", index=False)
    (source / "schema.yaml").write_text(yaml.safe_dump({"tables": club.SCHEMA}))
    stages, writing = [], threading.RLock()

    def copy_after(owner, name, label):
        write = getattr(owner, name)

        def copying(*args, **keywords):
            with writing:
                result = write(*args, **keywords)
                stages.append((label(*args), shutil.copytree(home / "run", home / str(len(stages)))))
            return result

        patch.setattr(owner, name, copying)

    with pytest.MonkeyPatch.context() as patch:
        copy_after(SqliteSaver, "put", lambda *_: "checkpoint")
        copy_after(SqliteSaver, "put_writes", lambda saver, config, writes, *_: " ".join(dict(writes)))
        copy_after(jsonl, "append", lambda path, _: path.name)
        copy_after(records, "write_text", lambda path, _: path.name)
        finished, requests = run(source, home / "run")
    return SimpleNamespace(source=source, folder=finished.folder, requests=requests, stages=stages)


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole.folder, tmp_path / "copy")
