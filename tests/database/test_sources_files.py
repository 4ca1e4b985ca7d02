from datetime import datetime

import openpyxl
import pandas as pd
import pytest

from relforge.database.sources import loader, source
from relforge.database.sources.files import read_table, write_table
from relforge.errors import InputError
from tests.database.loading import private_cache, write  # noqa: F401

CLEAN = 'id,name,amount,day\n1,"Ann, B",1234.5,2024-04-03\n2,Zoë,-7.25,2024-04-15\n3,Cy,,2024-04-16\n'


@pytest.fixture
def read(tmp_path):
    return lambda text, types=None: read_table(write(tmp_path, t=text) / "t.csv", types).to_pydict()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Sales,,,\n,,,\n" + CLEAN + ",,,\nTotal,,1227.25,\n",
        "# exported today\n" + CLEAN.replace("day\n", "day\n,,EUR,\n"),
        "Who,,What,\n" + CLEAN.replace("\n", ",\n"),
        CLEAN.replace("Zoë", " Zoe\u0308 ").replace("Cy,", "Cy,\\N").replace('1,"', '1.0, "'),
        CLEAN.replace("1234.5", '"$1,234.50"').replace("-7.25", "($7.25)").replace("Cy,", "Cy,n/a"),
        CLEAN.replace("2024-04-03", "3 Apr 2024").replace("2024-04-15", '"April 15, 2024"'),
        CLEAN.replace("2024-04-03", "4/3/24").replace("2024-04-15", "4/15/2024 12:00 AM"),
        "sep=;\nid;name;amount;day\n1;Ann, B;1.234,5;03.04.2024\n2;Zoë;7,25-;15.04.2024\n3;Cy;;16.04.2024\n",
    ],
)
def test_files_as_people_save_them_read_like_the_clean_one(read, text):
    assert read(text) == {
        "id": [1, 2, 3],
        "name": ["Ann, B", "Zoë", "Cy"],
        "amount": [1234.5, -7.25, None],
        "day": [datetime(2024, 4, day) for day in (3, 15, 16)],
    }


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "7"], ["007", "7"]),
        (["9007199254740993", "\\N"], [2**53 + 1, None]),
        (["9007199254740993.0", "NA"], [2**53 + 1, None]),
        (["12345678901234567890123", "1"], ["12345678901234567890123", "1"]),
        (["NA", "DE"], ["NA", "DE"]),
        (["$5", "€5"], ["$5", "€5"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["TRUE", "false"], [True, False]),
        (["1"] * 500 + ["A1"], ["1"] * 500 + ["A1"]),
        ([""] * 500 + ["2.5"], [None] * 500 + [2.5]),
        (["0301-05-01", "9999-12-31"], [datetime(301, 5, 1), datetime(9999, 12, 31)]),
        (["2024-03-01T01:00+02:00", "2024-02-29 20:00:00 -0500"], [datetime(2024, 2, 29, 23), datetime(2024, 3, 1, 1)]),
    ],
)
def test_values_keep_their_meaning(read, cells, values):
    assert read("k,v\n" + "".join(f"a,{cell}\n" for cell in cells))["v"] == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,day\n1,03/04/2024\n", "column 'day'.*'03/04/2024'.*date_order: day_first"),
        ("id,day\n1,15/04/2024\n2,04/15/2024\n", "column 'day' mixes"),
        ('id,n\n1,"1,234"\n', "column 'n'.*decimal_mark"),
        ("id;n\n1;1.234\n", "column 'n'.*decimal_mark"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3"),
        ("a,b,c\n1,2,3\n4,5\n", "row 3"),
        ('a,b\n1,"open\n2,x\n', "row 2.*quotes"),
        ("a,A\n1,2\n", "two columns named 'A'"),
        ("1,Ann\n2,Bo\n", "header row"),
        ("", "is empty"),
        (",".join(f"c{i}" for i in range(source.MAX_COLUMNS + 1)), "4,097 columns"),
    ],
)
def test_unclear_files_are_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_an_unnamed_column_does_not_hide_the_header(read):
    assert read(",a,,b\n0,x,y,z\n1,p,q,r\n")["a"] == ["x", "p"]


def test_day_numbers_are_dates_only_under_a_date_name(read):
    assert read("shipped_at,salary\n45367.4375,45367\n") == {
        "shipped_at": [datetime(2024, 3, 16, 10, 30)],
        "salary": [45367],
    }
    assert read("Signed up,days\n45367,45367\n") == {"Signed up": [datetime(2024, 3, 16)], "days": [45367]}


def test_one_column_of_dates_settles_another(read):
    assert read("a,b\n03/04/2024,15/04/2024\n")["a"] == [datetime(2024, 4, 3)]


def test_types_match_in_any_case_and_never_round(read):
    assert read("ID,at\n7,20240131\n", {"id": "VARCHAR", "at": "TIMESTAMP"}) == {
        "id": ["7"],
        "at": [datetime(2024, 1, 31)],
    }
    with pytest.raises(InputError, match=r"'id' must hold whole numbers.*7\.5"):
        read("id\n7.5\n", {"id": "BIGINT"})


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Report"], [], ["id", "at", "price"], ["007", datetime(2024, 1, 2, 3), 1.234], ["7"]):
        book.active.append(row)
    book.create_sheet("Read me", 0).append(["Exported on Monday"])
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").to_pydict() == {
        "id": ["007", "7"],
        "at": [datetime(2024, 1, 2, 3), None],
        "price": [1.234, None],
    }


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"\xff\x00 not a table")
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / name)


def test_an_oversized_cell_is_refused(read, monkeypatch):
    monkeypatch.setattr(loader, "MAX_CELL", 100)
    with pytest.raises(InputError, match="column 'note' has a cell over"):
        read("id,note\n1," + "x" * 101)


def test_written_text_is_no_formula(tmp_path):
    write_table(pd.DataFrame({"=h": ["=cmd()", "-5", "@a", None], "n": [-1, 2, 3, 4]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == ["'=h,n", "'=cmd(),-1", "-5,2", "'@a,3", ",4"]
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]
