"""report.html: one self-contained page about a run."""

from html import escape

from relforge.runs import records
from relforge.runs.run import Run


def write_report(run: Run) -> None:
    result = run.result
    rows = "".join(f"<tr><td>{escape(c.meaning)}<td>{c.importance:.1%}" for c in run.kept.columns)
    page = (
        f"<!doctype html><meta charset=utf-8><title>Relforge</title><h1>{escape(run.manifest.task.sentence)}</h1>"
        f"<p>Test {result.metric}: {result.test}<table>{rows}</table><pre>{escape(run.sql())}</pre>"
    )
    records.write_text(run.folder / "report.html", page)
