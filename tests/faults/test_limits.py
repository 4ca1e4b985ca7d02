"""The limits that docs/limits.md states. Those on tables and columns apply before any row is read."""

from pathlib import Path

import pandas as pd
import pytest

from relforge import InputError, Task, connect
from relforge.database.sources import source
from relforge.features.guard import syntax
from relforge.tasks import query, tokens

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"


def test_too_many_tables(tmp_path):
    for number in range(source.MAX_TABLES + 1):
        (tmp_path / f"t{number}.parquet").write_text("never read")
    with pytest.raises(InputError, match=r"2,001 tables.*--tables"):
        connect(tmp_path)


def test_too_many_columns():
    with pytest.raises(InputError, match="4,097 columns"):
        connect({"wide": pd.DataFrame([range(source.MAX_COLUMNS + 1)]).add_prefix("c")})


def test_too_large_a_cell():
    with pytest.raises(InputError, match="'body' has a cell over 50 MB"):
        connect({"posts": pd.DataFrame({"body": ["x" * (source.MAX_CELL + 1)]})})


def nested(depth, inner):
    return "(" * depth + inner + ")" * depth


def test_sql_is_read_up_to_its_limits():
    syntax.parse(f"SELECT {nested(syntax.MAX_BRACKETS, '1')} AS a", timed=False)
    for value in (nested(syntax.MAX_BRACKETS + 1, "1"), "1+" * 5000 + "1", "NOT " * 4000 + "1", "1" * 10**7):
        with pytest.raises(InputError, match=r"nested too deeply|limit is 20,000"):
            syntax.parse(f"SELECT {value} AS a", timed=False)


def test_a_predictive_query_is_read_up_to_its_limits():
    Task.parse(f"{nested(query.MAX_DEPTH, 't.a')} FOR EACH t")
    for target in (nested(query.MAX_DEPTH + 1, "t.a"), "t.a+" * 2000 + "1", "NOT " * 2000 + "t.a", "a" * 10**7):
        with pytest.raises(InputError, match=r"levels deep|limit is 10,000"):
            Task.parse(f"{target} FOR EACH t")


def test_the_page_states_the_limits_in_force():
    stated = [
        f"| Tables | {source.MAX_TABLES:,} ",
        f"| Columns of a table | {source.MAX_COLUMNS:,} ",
        f"| One cell | {source.MAX_CELL // 10**6} MB",
        f"{tokens.MAX_LENGTH:,} characters, {query.MAX_DEPTH} levels, {query.MAX_AGGREGATES} aggregates",
        f"{syntax.MAX_LENGTH:,} characters, {syntax.MAX_BRACKETS} levels of brackets",
    ]
    assert [limit for limit in stated if limit not in PAGE.read_text(encoding="utf-8")] == []
