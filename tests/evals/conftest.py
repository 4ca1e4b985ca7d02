import pytest

from tests.evals.batches import write_club


@pytest.fixture(scope="session")
def club(tmp_path_factory):
    return write_club(tmp_path_factory.mktemp("bench") / "club")


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("RELFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("RELFORGE_LLM", raising=False)
