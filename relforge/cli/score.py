"""`relforge features` and `relforge predict`: use a finished run on new rows."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relforge.cli.sources import add_engine_arguments, chosen_source, loading_bar
from relforge.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from relforge.runs.run import Run

DRIFTED_SHOWN = 5


def add_parser(commands: Any) -> None:
    features = commands.add_parser("features", help="compute a run's features for some rows")
    predict = commands.add_parser("predict", help="score rows with a run's model")
    for parser in (features, predict):
        add_run_and_source(parser)
        rows = parser.add_mutually_exclusive_group(required=True)
        rows.add_argument("--rows", metavar="FILE", type=Path, help="the entity's key columns and, with time, cutoff")
        rows.add_argument("--at", metavar="TIME", help="everyone eligible at this time, or now")
        parser.add_argument(
            "--out", metavar="FILE", type=Path, required=parser is features, help="a .csv or .parquet file"
        )
        parser.add_argument(
            "--in-database", action="store_true", help="let PostgreSQL, MySQL or DuckDB compute the features"
        )
        parser.add_argument(
            "--skip-checks", action="store_true", help="go on despite a stale feed, lost keys or times, or no rows"
        )
        parser.set_defaults(handler=_score, predicting=parser is predict, write_table=None)
    predict.add_argument("--explain", action="store_true", help="add each row's top reasons, in words")
    predict.add_argument("--write-table", metavar="NAME", help="add the predictions to SOURCE as a new table")


def add_run_and_source(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="DIR", type=Path, help="the run's folder")
    parser.add_argument("source", metavar="SOURCE", help="a folder, a database file or a URL with the run's tables")
    parser.add_argument("--schema", metavar="FILE", help="how to read dates and numbers; keys and times are the run's")
    add_engine_arguments(parser)


def _score(args: Namespace) -> None:
    from relforge.cli.console import out, plain
    from relforge.runs.output import check_output, spooled, write_batches
    from relforge.runs.run import load

    run, table = load(args.run), None
    if not args.out and args.write_table is None:
        raise InputError("Say where the predictions go: --out FILE, or --write-table NAME.")
    if args.out:
        check_output(args.out, run, args.source, [args.rows, args.schema])
    if (source := chosen_source(args)) is not args.source:
        if args.in_database:
            raise InputError("--in-database and --engine spark each say where to compute the features. Choose one.")
        return _score_on_spark(args, run, source)
    if args.write_table is not None:
        from relforge.runs.write_back import NewTable

        table = NewTable(args.source, args.write_table)
    meter = run.drift_meter()
    options = {"at": args.at, "schema": args.schema, "skip_checks": args.skip_checks}
    options["features_only"] = not args.predicting

    def frames() -> Iterator["pd.DataFrame"]:
        with loading_bar() as progress:
            for batch in run.batches(
                args.source, args.rows, progress=progress, in_database=args.in_database, **options
            ):
                if args.predicting:
                    meter.add_batch(batch)
                yield batch.predictions(args.explain) if args.predicting else batch.features()

    with spooled(frames()) if table else nullcontext((0, frames)) as (rows, scored):
        if args.out:
            out.print(plain(f"Wrote {write_batches(scored(), args.out):,} rows to {args.out}."), soft_wrap=True)
        if table:
            table.write(scored())
            out.print(plain(f"Wrote {rows:,} rows to the new table {args.write_table}."), soft_wrap=True)
    _show_drift(run, meter.table())


def _score_on_spark(args: Namespace, run: "Run", source: Any) -> None:
    from relforge.cli.console import out, plain
    from relforge.runs.output import write_batches

    table = None if args.write_table is None else source.new_table(args.write_table)
    wanted = {"explain": args.explain} if args.predicting else {"features_only": True}
    scored = run.distributed(source, args.rows, at=args.at, schema=args.schema, skip_checks=args.skip_checks, **wanted)
    if args.out:
        out.print(plain(f"Wrote {write_batches(scored.frames(), args.out):,} rows to {args.out}."), soft_wrap=True)
    if table:
        scored.save(table)
        out.print(plain(f"Wrote {scored.size:,} rows to the new table {args.write_table}."), soft_wrap=True)
    if args.predicting:
        _show_drift(run, scored.drift)


def _show_drift(run: "Run", drift: "pd.DataFrame") -> None:
    from relforge.cli.console import err, plain

    changes = dict(drift.loc[drift["drifted"] & drift["psi"].notna(), ["feature", "change"]].to_numpy())
    drifted = [column for column in run.kept.columns if column.name in changes]
    # The source's rows are those without an index.
    lines = [f"  {row.feature}: {row.change}" for row in drift[drift["drifted"] & drift["psi"].isna()].itertuples()]
    if lines:
        lines.insert(0, "These parts of the source have drifted from training. Check how they are loaded.")
    if drifted:
        lines.append(
            f"{len(drifted)} of {len(run.kept.columns)} features, with {sum(c.importance for c in drifted):.0%} of the "
            "model's gain, have drifted from training. If the data is right, `relforge refit` trains on it."
        )
        lines += [f"  {column.meaning}: {changes[column.name]}" for column in drifted[:DRIFTED_SHOWN]]
    if lines:
        err.print(plain("\n".join(lines)), style="yellow", soft_wrap=True)
