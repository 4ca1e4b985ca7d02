"""What was erased from a source leaves the cache when a source is next read."""

import pandas as pd
import pytest

from relforge.database.connect import connect
from relforge.database.sources import cache
from tests.database.loading import private_cache, query, write  # noqa: F401


def cached_text():
    return "".join(pd.read_parquet(file).to_csv() for file in cache.cache_folder().rglob("*.parquet"))


@pytest.mark.parametrize("settle_seconds", [-1, 60], ids=["old file", "just written"])
@pytest.mark.parametrize("change", ["edited", "deleted", "renamed and edited"])
def test_no_copy_stays(tmp_path, monkeypatch, change, settle_seconds):
    monkeypatch.setattr(cache, "SETTLE_SECONDS", -1)
    connect(write(tmp_path, donors="id,name\n1,Quill\n2,Reed", gifts="id,item\n1,Lamp"))
    assert "Quill" in cached_text()
    monkeypatch.setattr(cache, "SETTLE_SECONDS", settle_seconds)
    if change != "edited":
        (tmp_path / "donors.csv").unlink()
    if change != "deleted":
        write(tmp_path, **{"donors" if change == "edited" else "givers": "id,name\n2,Reed"})
    connect(tmp_path)
    assert "Quill" not in cached_text()
    assert any("Lamp" in pd.read_parquet(file).to_csv() for file in cache.cache_folder().glob("*/*.parquet"))


def test_a_copy_lasts_while_its_database_is_held():
    held = connect({"donors": pd.DataFrame({"name": ["Quill"]})})
    connect({"donors": pd.DataFrame({"name": ["Reed"]})})
    assert query(held, "SELECT name FROM raw.donors") == [("Quill",)]
    del held
    connect({"donors": pd.DataFrame({"name": ["Reed"]})})
    assert "Quill" not in cached_text()


def test_an_earlier_versions_copies_go(tmp_path):
    connect(write(tmp_path, gifts="id,item\n1,Lamp"))
    pd.DataFrame({"name": ["Quill"]}).to_parquet(cache.cache_folder() / "relforge-tables" / f"{'0' * 64}.parquet")
    connect(tmp_path)
    assert "Quill" not in cached_text()
