"""Actions that hand over results. Each fits the final model first, if the features have changed since the last."""

import shutil
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import Field

from relforge.chat.actions.action import Action
from relforge.chat.answer import Answer, Aside, Grid, Line, hint
from relforge.chat.faults import Mistake, about_the_request
from relforge.chat.moments import AT, moment, timeline_of
from relforge.chat.session import STEERED_AFTER_TEST, Session
from relforge.features.export.dialects import dialect_named
from relforge.runs import records
from relforge.runs.output import check_output, write_batches
from relforge.runs.report.scores import printed, verdict
from relforge.tasks.rows import eligible_rows
from relforge.tools.aggregates import MIN_ROWS

ROWS_SHOWN = 8


class Finish(Action):
    """Fit the final model, show its test score and write the report, optionally to a new folder.

    Only the user sees the test score. Call this when they have finished steering.
    """

    tool, command, typed = "finish", "finish", ("folder",)
    folder: str = ""

    def run(self, session: Session) -> Answer:
        copy = _path(self.folder) if self.folder else None
        if copy and copy.exists() and (copy.is_file() or any(copy.iterdir())):
            raise Mistake(f"{copy} exists, and a run is not written over anything. Name a new folder.")
        if copy and session.run_folder in copy.parents:
            raise Mistake(f"{copy} lies inside the run. Name a folder elsewhere.")
        run = session.finished()
        if copy:
            shutil.copytree(run.folder, copy, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
        session.saved.test_seen, result = True, run.result
        return [
            *(Line(f"Alarm: {alarm}", "notice", needs="user") for alarm in result.alarms),
            Line(verdict(run), needs="user"),
            Grid((result.metric, "validation", "test", "95% interval"), printed(run, _score), needs="user"),
            hint("These rows were kept out of the search, so their scores differ from those that it showed."),
            Aside(f"The final model has {result.features} features. No model is sent its test score."),
            Aside(f"Its {result.metric} on the validation rows is {_score(result.val)}.", needs="stats"),
            *[Line(STEERED_AFTER_TEST, "notice")] * (STEERED_AFTER_TEST in result.notices),
            Line(f"The report is {(copy or run.folder) / 'report.html'}"),
        ]


class Score(Action):
    """Score everyone whom the task is about, and save that as .csv or .parquet if a file is named."""

    tool, command, typed = "score", "score", ("file", "at")
    file: str = ""
    at: str = Field("", description=AT)
    explain: bool = Field(False, description="Add each row's top reasons, in words.")

    def run(self, session: Session) -> Answer:
        out, run, origin = _path(self.file) if self.file else None, session.finished(), session.origin
        assert origin
        if out:
            if out.suffix.lower() not in (".csv", ".tsv", ".parquet"):
                raise Mistake(f"Cannot tell the format of {self.file}. Name a file that ends with .csv or .parquet.")
            try:
                with about_the_request():
                    check_output(out, run, origin.source, [origin.schema_file])
            except Mistake as mistake:
                raise Mistake(str(mistake).replace("--out", "file")) from None
            session.may_write(out)
        with timeline_of(run, session.database) as timeline:
            at, answer = moment(timeline, run.manifest.task, self.at)
            rows = eligible_rows(timeline, run.manifest.task, at)
        if rows.empty:
            raise Mistake("No row meets the task's condition at that time, so nothing was scored. Choose another time.")
        if run.manifest.visibility.own_time or not run.manifest.visibility.timed:
            answer.append(
                Line("This includes the rows that the model learnt from, on which it looks better.", "notice")
            )
        is_ranked, tops, meter = run.result.type != "multiclass", [], run.drift_meter()

        def top(frame: pd.DataFrame) -> pd.DataFrame:
            return frame.nlargest(ROWS_SHOWN, "prediction") if is_ranked else frame.head(ROWS_SHOWN)

        def frames() -> Iterator[pd.DataFrame]:
            for batch in run.batches(session.database, rows):
                meter.add_batch(batch)
                frame = batch.predictions(self.explain and bool(out))
                tops.append(top(frame[[*rows.columns, "prediction"]]))
                yield frame

        count = write_batches(frames(), out) if out else sum(map(len, frames()))
        shown, drifted = top(pd.concat(tops)), int(meter.table().dropna()["drifted"].sum())
        said = f"Scored {{}}{f' and wrote them to {_shown(out)}' if out else ''}."
        level: Literal["stats", "rows"] = "stats" if count >= MIN_ROWS else "rows"
        return [
            *answer,
            Line(said.replace("{}", f"{count:,} rows", 1), needs=level, instead=said.replace("{}", "the rows", 1)),
            Grid(
                [*rows.columns, "highest predictions" if is_ranked else "prediction"],
                list(shown.itertuples(index=False)),
                needs="rows",
            ),
            *[Line(f"{drifted} of {run.result.features} features have drifted since training.", "notice", needs=level)]
            * bool(drifted),
            *(
                Line(f"{name} has drifted: {how}.", "notice", needs="rows")
                for name, how in meter.source_changes.items()
            ),
        ]


class Export(Action):
    """Write the model's features as SQL for duckdb, postgres, mysql or spark, to a folder."""

    tool, command, typed = "export_sql", "export", ("dialect", "folder")
    dialect: str = Field(description="duckdb, postgres, mysql or spark")
    folder: str = Field("", description="By default sql-DIALECT.")

    def run(self, session: Session) -> Answer:
        with about_the_request():
            dialect = dialect_named(self.dialect).name
        exported = session.finished().export(dialect)
        folder = _path(self.folder or f"sql-{dialect}")
        texts = {folder / name: text for name, text in exported.files.items()}
        session.may_write(*(path for path, text in texts.items() if not _holds(path, text)))
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            records.write_text(path, text)
        header = takewhile(lambda line: line.startswith("--"), exported.files.get("features.sql", "").splitlines())
        return [
            Line(f"Wrote {', '.join(map(_shown, texts))}."),
            Line(" ".join(line.removeprefix("--").strip() for line in header), needs="rows", instead=""),
            *[Line(f"{len(exported.left_out)} features cannot be written for {dialect}.", "notice")]
            * bool(exported.left_out),
            *(Line(f"{name}: {why}", "notice", needs="rows") for name, why in exported.left_out.items()),
            hint("The SQL computes the features. Scoring them takes the model: /score, or `relforge predict`."),
        ]


def _path(name: str) -> Path:
    return Path(name).expanduser().absolute()


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == text.encode()


def _score(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"
