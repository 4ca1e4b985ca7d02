"""The report's tables, as text."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from relforge.evals.bench.published import published, published_means
from relforge.evals.bench.results import Results, mean_margin


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    table: pd.DataFrame


def sections(results: Results) -> list[Section]:
    found = [*_failures(results)]
    if results.methods:
        parts = (_scores, _summary, _comparisons, _relbench, _published, _quartiles, _caveats)
        found[:0] = [section for part in parts for section in part(results)]
    return [section for section in found if len(section.table)]


def labels(results: Results) -> dict[str, str]:
    """Each method's name with where its replies came from, so that no figure goes without that."""
    sources = results.scored.groupby("method")["replies"].agg(lambda found: " and ".join(sorted(set(found))))
    everywhere_absent = (sources == "absent").all()
    return {name: name if everywhere_absent else f"{name} (replies {sources[name]})" for name in results.methods}


def replies_note(results: Results) -> str:
    models = ", ".join(sorted(set(results.scored["model"].dropna())))
    return f"Language models: {models}." if models else "No language model took part: replies are absent throughout."


def number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.3f}" if abs(value) < 100 else f"{value:.1f}"


def _spread(values: pd.Series) -> str:
    return number(values.mean()) + (f" ± {number(values.std())} ({len(values)})" if len(values) > 1 else "")


def _by_task(results: Results, column: str) -> pd.DataFrame:
    rows = results.scored.dropna(subset=column)
    cells = rows.groupby(["task", "setting", "metric", "method"])[column].agg(_spread).unstack()
    return cells.reindex(columns=results.methods).rename(columns=labels(results)).fillna("").reset_index()


def _scores(results: Results) -> Iterator[Section]:
    text = (
        "Test scores: mean ± standard deviation (runs) over splits and seeds. Lower is better for mae and rmse. "
        "Under frozen, test rows see nothing after a fixed time; under per-row, each sees up to its own cutoff."
    )
    yield Section("Scores", text, _by_task(results, "test"))


def _summary(results: Results) -> Iterator[Section]:
    ranks, runs, rows = results.ranks(), results.scored.groupby("method"), []
    seconds = results.means(results.methods, "seconds")
    for method, label in labels(results).items():
        own = runs.get_group(method)
        rows.append(
            {
                "method": label,
                "average rank": f"{ranks[method].mean():.2f}" if len(ranks) else "",
                "best on": (ranks[method] == ranks.min(axis=1)).sum(),
                "seconds a run": f"{seconds[method].mean():.1f}" if len(ranks) else "",
                "runs": len(own),
                "memory": " and ".join(sorted(set(own["memory"]))),
                "settings": "; ".join(sorted(set(own["settings"]))),
                "model calls a run": f"{own['calls'].mean():,.0f}",
                "tokens a run (in / out)": f"{own['input_tokens'].mean():,.0f} / {own['output_tokens'].mean():,.0f}",
            }
        )
    text = (
        f"Ranks and seconds cover the {len(ranks)} of {results.table['task'].nunique()} tasks that every method "
        "finished, on the splits and seeds that they share."
    )
    yield Section("Rank and cost", text, pd.DataFrame(rows))
    yield Section(
        "Seconds", "From a loaded database to test predictions, without imports.", _by_task(results, "seconds")
    )


def _comparisons(results: Results) -> Iterator[Section]:
    (first, *others), names = results.methods, labels(results)
    gains = {names[other]: found for other in others if len(found := results.gains(first, other))}
    overall, cells = [], {}
    for name, found in gains.items():
        better, worse = (found["gain"] > found["margin"]).sum(), (found["gain"] < -found["margin"]).sum()
        share, margin = found["share"].mean(), mean_margin(found["share"])
        overall.append(
            {
                "against": name,
                "tasks": len(found),
                "better / unclear / worse": f"{better} / {len(found) - better - worse} / {worse}",
                "mean relative gain": f"{share:+.1%}",
                "95% interval": f"{share - margin:+.1%} to {share + margin:+.1%}" if len(found) > 1 else "",
            }
        )
        cells[name] = found["gain"].map(number) + " ± " + found["margin"].map(number)
    text = (
        f"{names[first]} against each other method. Better or worse means that the task's interval leaves out 0. "
        "A relative gain is the gain over the larger of the two scores; its interval is a t interval across tasks."
    )
    yield Section("Paired comparisons", text, pd.DataFrame(overall))
    text = (
        f"The gain of {names[first]} in the task's metric, positive where it is better. The 95% margin combines a "
        "paired bootstrap of the test rows with the variation between splits and seeds."
    )
    yield Section("Paired gains by task", text, pd.DataFrame(cells).fillna("").rename_axis("task").reset_index())


def _relbench(results: Results) -> Iterator[Section]:
    if columns := [column for column in results.scored if column.startswith("relbench_")]:
        parts = [_by_task(results, column).assign(metric=column.removeprefix("relbench_")) for column in columns]
        yield Section("RelBench's evaluator", "The same predictions, scored by the relbench package.", pd.concat(parts))


def _published(results: Results) -> Iterator[Section]:
    quoted = published(results.scored)
    ours = results.scored[results.scored["task"].isin(quoted["task"])].replace({"method": labels(results)})
    ours = ours.groupby(["task", "metric", "setting", "method"], as_index=False)["test"].mean()
    both = pd.concat([ours.assign(score=ours["test"], source="measured here"), _marked(quoted)])[quoted.columns]
    text = "Published figures are quoted, not rerun, and may rest on other splits."
    yield Section("Beside published figures", text, _listed(both, ["task", "metric", "setting", "source"]))
    if results.scored["task"].str.startswith("relbench:").any():
        means = _listed(_marked(published_means()), ["metric", "setting", "source"])
        yield Section("Published means", "These cover other tasks than this batch may.", means)


def _marked(figures: pd.DataFrame) -> pd.DataFrame:
    return figures.assign(source=[f"published: {source}" for source in figures["source"]])


def _listed(figures: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    scores = [f"{method} {number(score)}" for method, score in zip(figures["method"], figures["score"], strict=True)]
    return figures.assign(scores=scores).groupby(keys, as_index=False)["scores"].agg("; ".join)


def _quartiles(results: Results) -> Iterator[Section]:
    if (winners := results.winners()).empty:
        return
    table = {
        f"{family} ({len(tasks)} won)": tasks.drop(columns="family").apply(_three_quartiles)
        for family, tasks in winners.groupby("family")
    }
    text = (
        "First quartile / median / third quartile over the tasks that each family won, as in ReDeLEx. "
        "A tie counts for each family in it."
    )
    yield Section("Characteristics by winning family", text, pd.DataFrame(table).reset_index(names="characteristic"))


def _three_quartiles(values: pd.Series) -> str:
    quartiles = values.quantile([0.25, 0.5, 0.75]).dropna()
    return " / ".join(f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in quartiles)


def _caveats(results: Results) -> Iterator[Section]:
    notes = {(outcome.task, caveat) for outcome in results.outcomes for caveat in outcome.caveats}
    yield Section("Caveats", "", pd.DataFrame(sorted(notes), columns=["task", "caveat"]))


def _failures(results: Results) -> Iterator[Section]:
    table = results.table
    rows = table.loc[table["test"].isna(), ["task", "method", "split", "seed", "status", "error"]]
    rows = rows.fillna({"split": "", "error": "The metric is undefined on these test rows."})
    yield Section("Jobs without a score", "Repeat the command to try the failed ones again.", rows)
