import pytest

import relforge
from relforge.cli import main
from relforge.cli.demo import unused_folder
from tests.database.loading import private_cache  # noqa: F401


def test_the_demo_beats_its_baseline_without_a_model_and_spares_existing_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RELFORGE_LLM", "nobody:nothing")
    (tmp_path / "relforge-demo").write_text("mine")
    assert main(["demo"]) == 0
    result = relforge.load("relforge-demo-2").result
    assert result.val > result.baseline_val
    assert result.llm.model is None
    assert "relforge-demo-2" in capsys.readouterr().out
    assert (tmp_path / "relforge-demo").read_text() == "mine"


@pytest.mark.parametrize(
    ("existing", "expected"),
    [([], ""), (["result.json"], "relforge-demo"), (["result.json", "relforge-demo"], "relforge-demo-2")],
)
def test_an_occupied_folder_gets_a_new_one_inside(tmp_path, existing, expected):
    for name in existing:
        (tmp_path / name).touch()
    assert unused_folder(tmp_path) == tmp_path / expected
