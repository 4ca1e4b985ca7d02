"""Shared by the tests of sources."""

from contextlib import closing

import pytest

from relforge.database.engine import Engine


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("RELFORGE_CACHE", str(tmp_path_factory.mktemp("cache")))


def write(folder, **files):
    for name, text in files.items():
        (folder / ("schema.yaml" if name == "schema" else f"{name}.csv")).write_text(text, encoding="utf-8")
    return folder


def query(database, sql):
    with closing(Engine(database)) as engine:
        return engine.rows(sql)


def content(database):
    """Each table's column types and rows, as the engine sees them."""
    with closing(Engine(database)) as engine:
        return {
            table: (types, engine.rows(f'FROM raw."{table}" ORDER BY ALL')) for table, types in engine.types.items()
        }
