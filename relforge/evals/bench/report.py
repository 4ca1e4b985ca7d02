"""Write a results folder's long table and its report."""

import re
from html import escape
from pathlib import Path

import pandas as pd

from relforge.database.sources.files import write_table
from relforge.evals.bench.plots import plots
from relforge.evals.bench.results import Results
from relforge.evals.bench.tables import Section, replies_note, sections
from relforge.runs.records import write_text

TITLE = "Benchmark results"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 80rem; margin: 2rem auto; padding: 0 1rem }
section { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid #d9dde5; padding: .25rem .5rem; text-align: left }
figure { display: inline-block; width: 38rem; max-width: 100%; margin: 0 1rem 1rem 0; vertical-align: top }
svg { max-width: 100%; height: auto }
"""


def write_report(results: Results) -> list[Section]:
    """Write results.csv, results.json, report.md (with plots/) and report.html. Returns the report's tables."""
    folder, tables, note = results.folder, sections(results), replies_note(results)
    write_table(results.table, folder / "results.csv")
    write_text(folder / "results.json", results.table.to_json(orient="records", indent=1, double_precision=15))
    markdown = [f"# {TITLE}", _inert(note), *map(as_markdown, tables)]
    page = [f"<h1>{TITLE}</h1><p>{escape(note)}</p>", *map(_as_html, tables)]
    if charts := plots(results):
        markdown.append("## Plots")
        page.append("<h2>Plots</h2>")
        (folder / "plots").mkdir(exist_ok=True)
    for place, (caption, svg) in enumerate(charts.items(), 1):
        path = Path("plots", f"{place}.svg")
        write_text(folder / path, svg)
        markdown += [_inert(caption), f"![{_inert(caption)}]({path.as_posix()})"]
        page.append(f"<figure><figcaption>{escape(caption)}</figcaption>{svg}</figure>")
    write_text(folder / "report.md", "\n\n".join(markdown) + "\n")
    head = f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{TITLE}</title><style>{STYLE}</style>'
    write_text(folder / "report.html", "\n".join([head, *page, "</html>\n"]))
    return tables


def as_markdown(section: Section) -> str:
    return "\n\n".join(filter(None, [f"## {section.title}", _inert(section.text), _markdown_table(section.table)]))


def _markdown_table(table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] * len(table.columns), *table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(_inert(str(cell)) for cell in row)} |" for row in rows)


def _inert(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*\[\]<>|&]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def _as_html(section: Section) -> str:
    with pd.option_context("display.max_colwidth", None):
        table = section.table.rename_axis(columns=None).to_html(index=False, border=0, justify="left")
    table = table.replace(" ± ", "&nbsp;±&nbsp;")
    return f"<section><h2>{section.title}</h2><p>{escape(section.text)}</p>{table}</section>"
