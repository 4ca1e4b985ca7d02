import json
from argparse import ArgumentParser

import numpy as np
import pandas as pd
import pytest

from relforge.cli.inspect import add_parser
from relforge.database.connect import connect
from relforge.errors import InputError
from relforge.runs.inspection import inspect
from relforge.tasks.task import Task

KEYED = {"primary_key": ["id"]}


def refers(**parents):
    return {"foreign_keys": [{"columns": [column], "references": parent} for column, parent in parents.items()]}


def command(*arguments):
    parser = ArgumentParser()
    add_parser(parser.add_subparsers())
    args = parser.parse_args(["inspect", *map(str, arguments)])
    args.handler(args)


@pytest.fixture
def folder(shop, tmp_path):
    (tmp_path / "shop").mkdir()
    shop["products"]["[bold]x\x1b[2J"] = 1
    for name, frame in shop.items():
        frame.to_parquet(tmp_path / "shop" / f"{name}.parquet")
    return tmp_path / "shop"


def test_orphans_and_nulls_are_counted_apart(database):
    frames = {"customers": {"id": [1]}, "orders": {"customer": pd.array([1, 99, 99, None])}}
    (link,) = inspect(database(frames, customers=KEYED, orders=refers(customer="customers"))).relationships
    assert (link.links, link.orphans, link.empty) == (1, 2, 1)


def test_early_children_undated_rows_and_tables_without_time(database):
    frames = {
        "posts": {"id": [1], "at": pd.to_datetime(["2024-01-05 14:00"])},
        "votes": {"post": 1, "on": pd.to_datetime(["2024-01-01", "2024-01-05", "2024-01-06", "2024-01-07", None])},
        "tags": {"post": [1]},
        "settings": {"x": [1]},
    }
    post = refers(post="posts")
    found = inspect(database(frames, posts=KEYED | {"time": "at"}, votes=post | {"time": "on"}, tags=post))
    assert [(t.dating, t.undated) for t in found.tables[1:]] == [("own", 1), ("inherited", 0), ("always visible", 0)]
    assert any("votes.post -> posts" in notice and "25.0%" in notice for notice in found.notices)


def test_characteristics_of_a_graph(database):
    frames = {"papers": {"id": [1, 2, 3]}, "cites": {"a": [1, 1, 2], "b": [2, 3, 3]}}
    found = inspect(database(frames, papers=KEYED, cites=refers(a="papers", b="papers")))
    expected = {"database.rows": 6, "database.links": 6, "structure.diameter": 1, "structure.has_cycles": 1}
    assert expected.items() <= found.characteristics().items()
    assert (found.structure.link_tables, found.verdict.shape) == (1, "graph-like")


def test_one_table_is_tabular(database):
    assert inspect(database({"t": {"x": [1]}})).verdict.favours == "tabular models"


def test_task_and_graph_characteristics(database, tmp_path):
    ids = np.arange(200)
    frames = {"things": {"id": ids, "size": ids % 7}, "parts": {"thing": ids.repeat(3)}}
    labels = pd.DataFrame({"id": ids, "label": ids % 2, "split": ["train"] * 120 + ["val"] * 40 + ["test"] * 40})
    labels.to_parquet(tmp_path / "labels.parquet")
    task = Task(entity="things", type="binary", labels=tmp_path / "labels.parquet")
    found = inspect(database(frames, things=KEYED, parts=refers(thing="things")), task)
    assert (found.task.train_rows, found.task.one_to_many, found.task.non_key_columns) == (120, 1, 1)
    assert (found.graph.eccentricity, found.graph.density) == (1, 0.5)


def test_names_are_printed_as_text(folder, capsys):
    command(folder)
    printed = capsys.readouterr().out
    assert "[bold]x" in printed and "\x1b[2J" not in printed
    assert "customers.lifetime_value is left out" in printed


def test_the_written_schema_loads_and_is_never_overwritten(folder, tmp_path, capsys):
    path = tmp_path / "schema.yaml"
    command(folder, "--json", "--write-schema", path)
    assert json.loads(capsys.readouterr().out)["database"]["foreign_keys"] == 4
    assert connect(folder, path).schema == connect(folder).schema
    path.write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        command(folder, "--write-schema", path)
    assert path.read_text() == "mine"
