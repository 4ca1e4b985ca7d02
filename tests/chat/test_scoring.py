"""Which rows /score takes, and at what moment."""

import shutil

import numpy as np
import pandas as pd

import relforge
from relforge.cli import main
from tests.chat.store import CHURN, Chat


def test_today_is_where_the_events_really_end(shop, tmp_path):
    source = shutil.copytree(shop, tmp_path / "shop")
    orders = pd.read_parquet(source / "orders.parquet")
    end = orders["placed"].max()
    orders.loc[[5, 300], "placed"] = [end + pd.Timedelta(days=200), end + pd.Timedelta(days=700)]
    orders.to_parquet(source / "orders.parquet")
    pd.DataFrame({"day": pd.date_range("2023-01-01", "2024-12-31")}).to_parquet(source / "calendar.parquet")
    schema = source / "schema.yaml"
    schema.write_text(schema.read_text() + "  calendar: {time: day}\n")
    chat = Chat(source, name="today")
    for line in (f"/task {CHURN}", "/run", f"/score {tmp_path / 'scores.parquet'}"):
        chat.say(line)
    chat.session.close()
    assert set(pd.read_parquet(tmp_path / "scores.parquet")["cutoff"]) == {end}


def test_a_table_without_a_key_is_scored_row_by_row(tmp_path):
    random, source = np.random.default_rng(0), tmp_path / "farm"
    source.mkdir()
    pd.DataFrame({"field_id": range(1, 21), "soil": ["clay", "loam"] * 10}).to_csv(source / "fields.csv", index=False)
    harvests = pd.DataFrame({"field_id": random.integers(1, 21, 200), "rain": random.integers(0, 4, 200) + 0.5})
    harvests["tons"] = 3 * harvests["rain"]
    harvests["tons"] += random.integers(0, 3, 200)
    harvests.to_csv(source / "harvests.csv", index=False)
    chat = Chat(source, name="keyless")
    for line in ("/task harvests.tons FOR EACH harvests", "/run", f"/score {tmp_path / 'chat.csv'}"):
        chat.say(line)
    assert "For 7:" in chat.say("/why 7").screen
    folder = chat.session.run_folder
    chat.session.close()

    assert main(["predict", str(folder), str(source), "--at", "now", "--out", str(tmp_path / "cli.csv")]) == 0
    results = [pd.read_csv(tmp_path / name) for name in ("chat.csv", "cli.csv")]
    results += [relforge.load(folder).predict(given, at="now") for given in (source, relforge.connect(source))]
    for scores in results:
        assert scores["_row"].tolist() == list(range(1, 201))
        assert np.allclose(scores["prediction"], results[0]["prediction"])
    assert results[0]["prediction"].corr(harvests["tons"]) > 0.9
