import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from relforge.errors import InputError
from relforge.ml.rdl import GraphSettings, encoding
from relforge.ml.rdl.plan import fit_plan
from tests.rdl.databases import MIDDLE, SHOP, key, open_timeline, shop


@pytest.fixture(scope="module")
def columns():
    tables = shop()
    tables["orders"]["channel"] = np.where(tables["orders"]["placed"] > MIDDLE, "app", ["web", "phone"] * 250)
    plan = fit_plan(open_timeline(tables, SHOP, "customers", timed=True), GraphSettings(layers=3), MIDDLE)
    return {column.name: column for table in plan.tables.values() for column in table.flat}


def test_every_kind_of_column_encodes_null_as_zeros_and_a_value_as_something_else(columns):
    examples = {"price": 1e300, "placed": -600_000.0, "colour": "r", "tags": ["a"], "note": "ring twice"}
    assert len({columns[name].kind for name in examples}) == 5
    for name, value in examples.items():
        present, null = columns[name].encode(pa.array([value, None]), None)
        assert present.any() and np.isfinite(present).all() and not null.any()


def test_vocabularies_come_from_the_past_and_later_values_are_unknown(columns):
    assert sorted(columns["channel"].vocabulary) == ["phone", "web"]
    assert columns["channel"].encode(pa.array(["app", None]), None).tolist() == [[encoding.UNKNOWN], [0]]


def test_a_list_is_a_bag(columns):
    one, other, shorter = columns["tags"].encode(pa.array([["a", "b"], ["b", "a"], ["b"]]), None)
    assert one.tolist() == other.tolist() != shorter.tolist()


def test_a_named_text_model_embeds_each_distinct_text_once(columns, monkeypatch):
    asked = []

    def encode(texts, **options):
        asked.extend(texts)
        return np.array([[len(text), 1.0] for text in texts])

    monkeypatch.setattr(encoding, "_sentence_model", {"mine": SimpleNamespace(encode=encode)}.get)
    vectors = columns["note"].model_copy(update={"depth": 2}).encode(pa.array(["ab", None, "c", "ab"]), "mine")
    assert vectors.tolist() == [[2, 1], [0, 0], [1, 1], [2, 1]]
    assert asked == ["ab", "c"]


def test_a_text_model_without_its_library_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(InputError, match="pip install sentence-transformers"):
        encoding.embed_text(["a"], "mine")


def test_a_repeated_lookup_code_is_a_category_unless_it_identifies_the_entity():
    tables = {
        "people": pd.DataFrame({"name": list("abc")}),
        "authors": pd.DataFrame({"name": list("abc")}),
        "words": pd.DataFrame({"word": ["x", "y"]}),
        "uses": pd.DataFrame({"name": list("aabbc") * 10, "word": list("xyxyx") * 10}),
    }
    schema = {
        "people": {"primary_key": ["name"]},
        "authors": {"primary_key": ["name"], "foreign_keys": [key("name", "people")]},
        "words": {"primary_key": ["word"]},
        "uses": {"foreign_keys": [key("name", "people"), key("word", "words")]},
    }
    plan = fit_plan(open_timeline(tables, schema, "authors"), GraphSettings(), None)
    assert [(name, column.name) for name, table in plan.tables.items() for column in table.flat] == [("uses", "word")]
