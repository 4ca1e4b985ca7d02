import json

import numpy as np
import pandas as pd
import pytest

from relforge.evals.bench.outcomes import CHARACTERISTICS, OUTCOME, PREDICTIONS, Outcome
from relforge.evals.bench.published import published
from relforge.evals.bench.report import write_report
from relforge.evals.bench.results import Results
from relforge.runs import records

ODD = "=<script>|x"


def put(folder, task, method, error, split="split_0", **fields):
    """An outcome whose every prediction is off by `error`."""
    family = "graph" if "sage" in method else "feature search"
    known = {"status": "ok", "setting": "static", "metric": "mae", "test": error, "seconds": 1.0} | fields
    outcome = Outcome(
        task=task, method=method, split=split, seed=0, family=family, memory="fresh", fingerprints={}, **known
    )
    (home := outcome.folder(folder)).mkdir(parents=True)
    pd.DataFrame({"label": np.zeros(20), "prediction": float(error or 0)}).to_parquet(home / PREDICTIONS)
    records.write(home / OUTCOME, outcome)
    (home.parents[1] / CHARACTERISTICS).write_text(json.dumps({"database.rows": len(task)}))


@pytest.fixture
def results(tmp_path):
    put(tmp_path, "a", "relforge", 1, round_scores=[3, 2], instances=3)
    put(tmp_path, "a", "relforge", 9, "split_1", round_scores=[3, 2, 1], instances=3)
    put(tmp_path, "a", "linear-sage", 2)
    put(tmp_path, ODD, "relforge", 4, round_scores=[5, 4], llm={"model": "openai:any", "replies": "replayed"})
    put(tmp_path, ODD, "linear-sage", 3)
    put(tmp_path, "c", "relforge", 1)
    put(tmp_path, "c", "linear-sage", None, status="out of time")
    return Results(tmp_path)


def test_methods_are_compared_only_on_what_they_share(results):
    assert results.ranks().to_dict("index") == {
        "a": {"relforge": 1, "linear-sage": 2},
        ODD: {"relforge": 2, "linear-sage": 1},
    }
    assert results.gains("relforge", "linear-sage").to_dict("index") == {
        "a": {"gain": 1, "margin": 0, "share": 0.5},
        ODD: {"gain": -1, "margin": 0, "share": -0.25},
    }
    assert dict(results.winners().itertuples(index=False)) == {"graph": len(ODD), "feature search": 1}


def test_the_report_labels_its_figures_and_keeps_names_as_text(results):
    write_report(results)
    page, text, table = ((results.folder / name).read_text() for name in ("report.html", "report.md", "results.csv"))
    assert "<script" not in page and "<script" not in text.replace("\\<", "") and f"'{ODD}" in table
    assert "| a | static | mae | 5.000 ± 5.657 (2) | 2.000 |" in text
    assert "relforge (replies absent and replayed)" in text and "linear-sage (replies absent)" in text
    assert "| c | linear-sage | split_0 | 0 | out of time |" in text
    assert page.count("<svg") == len(list((results.folder / "plots").iterdir())) == 5
    assert "relforge (replies absent and replayed): 2</title>" in page
    assert len(json.loads((results.folder / "results.json").read_text())) == 7


@pytest.mark.parametrize("errors", [(None, None), (1, None), (1, 2)])
def test_a_report_is_written_when_nothing_can_be_compared(tmp_path, errors):
    for task, method, error in zip("ab", ("relforge", "linear-sage"), errors, strict=True):
        put(tmp_path, task, method, error, status="ok" if error else "failed")
    titles = [section.title for section in write_report(Results(tmp_path))]
    assert ("Scores" in titles) == any(errors) and "Paired comparisons" not in titles


def test_published_figures_keep_to_their_setting():
    tasks = pd.DataFrame([{"task": "relbench:rel-f1/driver-dnf-frozen", "metric": "auroc", "setting": "frozen"}])
    figures = published(tasks).set_index("method")
    assert figures.loc["ReFuGe", "score"] == 0.763 and "KumoRFM-2" not in figures.index
