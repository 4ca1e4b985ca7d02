"""At its own time a row sees its items and what was agreed in advance, and nothing of its outcome."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import relforge
from relforge.database.engine import Engine
from relforge.database.visibility import Timeline
from relforge.tasks.prepare import prepare
from tests.time.worlds import days

SIZE = 2500


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def jobs(rng):
    begun = pd.Timestamp("2020-03-01") + days(np.sort(rng.uniform(0, 500, SIZE)))
    return pd.DataFrame({"job_id": range(1, SIZE + 1), "a": begun})


def known_at_once(tables, task):
    engine = Engine(relforge.connect(tables))
    timeline = Timeline(engine, prepare(engine, task).visibility)
    return set(timeline.columns("jobs")) - set(timeline.late("jobs")) - {"job_id", "a"}, timeline


def labelled(jobs, labels, horizon="20 days"):
    rows = pd.DataFrame({"job_id": jobs.job_id, "cutoff": jobs.a, "label": labels})
    return relforge.Task(entity="jobs", labels=rows, horizon=horizon)


def test_the_natural_query_learns_from_items_and_the_promise_and_scores_a_new_row_alike(jobs, rng, tmp_path):
    parts = jobs.loc[jobs.index.repeat(rng.integers(1, 4, SIZE)), ["job_id"]]
    parts["b"] = rng.uniform(0, 4, len(parts))
    work, promised = parts.groupby("job_id").b.sum().to_numpy(), rng.integers(5, 14, SIZE)
    jobs["b"] = (jobs.a + days(promised)).dt.normalize()
    jobs["c"] = jobs.a + days(work + rng.gamma(3, 1.5, SIZE))
    tables = {"jobs": jobs, "parts": parts}
    run = relforge.run(tables, "jobs.c > jobs.b", tmp_path / "run", rounds=1)
    tested = pd.read_parquet(run.folder / "predictions.parquet")
    honest = roc_auc_score((jobs.c > jobs.b)[tested.job_id - 1], (work - promised)[tested.job_id - 1])
    assert honest - 0.04 < run.result.test < honest + 0.02

    row = tested.iloc[[100]]
    then = jobs[jobs.a <= row.cutoff.iloc[0]].assign(c=lambda rows: rows.c.where(rows.c < row.cutoff.iloc[0]))
    scored = run.predict({"jobs": then, "parts": parts[parts.job_id.isin(then.job_id)]}, row[["job_id", "cutoff"]])
    assert scored.prediction.tolist() == pytest.approx(row.prediction.tolist(), abs=1e-6)
    with pytest.raises(relforge.InputError, match=r"parts\.job_id matches no row of jobs in 2\d%"):
        run.predict({"jobs": jobs, "parts": parts.assign(job_id=parts.job_id + 600)}, at="now")


@pytest.mark.parametrize("from_query", [False, True])
def test_of_two_dates_that_look_planned_the_outcome_stays_unseen(jobs, rng, from_query):
    jobs["b"] = jobs.a + days(rng.uniform(1, 12, SIZE))
    jobs["c"] = (jobs.a + days(rng.integers(4, 9, SIZE))).dt.normalize()
    task = relforge.Task.parse("jobs.b > jobs.c") if from_query else labelled(jobs, jobs.b > jobs.c)
    assert known_at_once({"jobs": jobs}, task)[0] == {"c"}


def test_a_measured_date_stays_unseen_even_if_it_only_hints_at_the_label(jobs, rng):
    taken = rng.gamma(2, 2, SIZE)
    jobs["b"] = jobs.a + days(taken)
    assert known_at_once({"jobs": jobs}, labelled(jobs, taken + rng.normal(0, 3, SIZE) > 4))[0] == set()


def test_a_date_named_like_a_plan_is_left_out_if_the_label_follows_from_it(jobs, rng):
    taken = rng.gamma(2, 2, SIZE)
    jobs["expected_on"] = jobs.a + days(taken)
    assert known_at_once({"jobs": jobs}, labelled(jobs, taken > 4))[0] == set()


def test_figures_that_are_written_at_the_end_are_known_only_then(jobs, rng):
    hours = rng.uniform(1, 8, SIZE) * (rng.random(SIZE) < 0.5)
    figures = {"b": hours, "c": rng.poisson(hours), "d": rng.poisson(hours / 300), "e": hours + rng.normal(0, 9, SIZE)}
    jobs = jobs.assign(**figures, finished=jobs.a + pd.Timedelta("8h"))
    known, timeline = known_at_once({"jobs": jobs}, labelled(jobs, np.digitize(hours, [0.5, 5]), "8 hours"))
    assert (known, set(timeline.late("jobs"))) == ({"e"}, {"b", "c", "d", "finished"})


def test_rows_that_the_newest_jobs_lack_or_that_hold_the_label_are_no_items(jobs, rng):
    labels = rng.random(SIZE) < 0.3
    ratings = jobs[["job_id"]].assign(b=rng.normal(labels)).head(SIZE - 60)
    reports = jobs[["job_id"]].assign(c=np.where(labels, "redone", "fine"), d=rng.normal(labels))
    parts = jobs[["job_id"]].assign(e=rng.normal(labels))
    tables = {"jobs": jobs, "ratings": ratings, "reports": reports, "parts": parts}
    assert known_at_once(tables, labelled(jobs, labels))[1].tables == ["jobs", "parts"]


def test_allow_shows_one_of_the_targets_columns(jobs, rng):
    jobs = jobs.assign(budget=rng.uniform(5, 9, SIZE), cost=rng.uniform(4, 10, SIZE))
    assert known_at_once({"jobs": jobs}, relforge.Task.parse("jobs.cost > jobs.budget"))[0] == set()
    task = relforge.Task.parse("jobs.cost > jobs.budget", allow=["jobs.budget"])
    assert known_at_once({"jobs": jobs}, task)[0] == {"budget"}
