"""A run as HTML: report.html, which needs no script and no network, and a short card for notebooks."""

from collections import Counter
from functools import cache
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from relforge import jsonl
from relforge.ml import metrics
from relforge.runs import records
from relforge.runs.report import charts, scores
from relforge.runs.report.queries import Reading
from relforge.runs.report.tables import describe_tables, diagram

if TYPE_CHECKING:
    from relforge.runs.run import Run

FILE = "report.html"
OUTCOMES = {
    "kept": "passed validation",
    "rejected": "no gain in validation",
    "unused": "never used by the model",
    "duplicate": "constant or a repeat",
    "failed": "failed to run",
    "passed over": "passed over by the filter",
}


def write_report(run: "Run") -> None:
    from relforge.agents.roles import Trial  # a notebook's card needs none of the search

    readings = [Reading(feature, run.manifest) for feature in run.kept.queries]
    tables, schema = describe_tables(run, readings), run.manifest.database.tables
    trials = jsonl.read(run.folder / records.TRIALS, Trial)
    counts = Counter((trial.round, trial.outcome) for trial in trials)
    page = _render(
        "page.html",
        run,
        readings={column: reading for reading in readings for column in reading.columns},
        tables=tables,
        diagram=diagram(run, tables, readings),
        rounds=sorted({trial.round for trial in trials}),
        outcomes={outcome: said for outcome, said in OUTCOMES.items() if any(t.outcome == outcome for t in trials)},
        counts=counts,
        untimed=[table.name for table in tables if table.features and not schema[table.name].time],
        ignored=[f"{name}.{column}" for name, table in schema.items() for column in table.ignore],
        written=[trial for trial in trials if trial.feature.origin != "library"],
        dropped=[trial for trial in trials if trial.feature.origin == "library" and trial.outcome != "kept"],
    )
    records.write_text(run.folder / FILE, page)


def notebook_card(run: "Run") -> str:
    return _render("card.html", run, page=run.folder / FILE)


def _render(template: str, run: "Run", **variables: Any) -> str:
    shared = {"run": run, "result": run.result, "summary": run.summary, "charts": charts, "scores": scores}
    return _templates().get_template(template).render(shared | variables)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": metrics.in_words,
        "metric": metrics.NAMES.get,
        "count": "{:,}".format,
        "share": "{:.1%}".format,
        "day": "{:%Y-%m-%d}".format,
    }
    return environment
