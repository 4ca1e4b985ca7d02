import subprocess
import sys

import pytest

from relforge.errors import InputError
from relforge.memory import Lesson, Memory


def lesson(key, text="a lesson", share="schema", kept=True):
    return Lesson(id=key, text=text, run="r", task="Predict it", share=share, kept=kept)


def ids(lessons):
    return [found.id for found in lessons]


def test_recall_ranks_by_relevance_across_spellings(tmp_path):
    memory = Memory(tmp_path)
    assert memory.recall("anything", "rows", 3) == []
    memory.add([lesson("wind", "windSpeed at the airport"), lesson("gap", "days_since_last_order helped")])
    memory.add([lesson("tags", "tags of the post did nothing", kept=False)])
    assert ids(memory.recall("lastOrders", "rows", 1)) == ["gap"]
    assert ids(memory.recall("wind_speed", "rows", 2))[0] == "wind"
    assert ids(memory.recall("wind_speed", "rows", 9, lambda found: not found.kept)) == ["tags"]
    assert len(memory.recall("", "rows", 9)) == 3


def test_nothing_is_recalled_under_a_stricter_share(tmp_path):
    memory = Memory(tmp_path)
    memory.add(lesson(share, share=share) for share in ("schema", "stats", "rows"))
    assert ids(memory.recall("lesson", "rows", 9)) == ["rows", "schema", "stats"]
    assert ids(memory.recall("lesson", "stats", 9)) == ["schema", "stats"]
    assert ids(memory.recall("lesson", "schema", 9)) == ["schema"]


def test_adding_is_idempotent_and_damage_is_survived(tmp_path):
    memory = Memory(tmp_path)
    memory.add([lesson("a", "first")])
    with (tmp_path / "lessons.jsonl").open("ab") as log:
        log.write(b'\xff\x00\n[]\n{"format_version": 2}\n{"id": "to')
    memory.add([lesson("a", "second"), lesson("b", "other")])
    assert [found.text for found in Memory(tmp_path).recall("first", "schema", 9)] == ["first", "other"]


def test_processes_share_a_folder_and_adding_loads_no_chroma(tmp_path):
    code = """
import pathlib, sys
from relforge.memory import Lesson, Memory
memory = Memory(pathlib.Path(sys.argv[1]))
for i in range(20):
    memory.add(Lesson(id=f"{who}{i}", text="t", run="r", task="t", share="stats", kept=True) for who in sys.argv[2:])
sys.exit("chromadb" in sys.modules)
"""
    memory = Memory(tmp_path)
    memory.add([lesson("mine")])
    assert ids(memory.recall("t", "stats", 99)) == ["mine"]
    writers = [subprocess.Popen([sys.executable, "-c", code, tmp_path, name, "both"]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len(memory.recall("t", "stats", 99)) == len((tmp_path / "lessons.jsonl").read_text().splitlines()) == 61


def test_a_file_is_no_memory_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Choose another folder"):
        Memory(tmp_path / "file")


def test_a_resumed_run_sees_the_memory_as_it_first_did(tmp_path):
    Memory(tmp_path).add([lesson("old")])
    assert Memory(tmp_path).before("first") == {"old"}
    Memory(tmp_path).add([lesson("new")])
    assert Memory(tmp_path).before("first") == {"old"}
    assert Memory(tmp_path).before("second") == {"old", "new"}
