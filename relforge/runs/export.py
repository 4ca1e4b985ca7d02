"""A run's features as SQL for the engine in which the data lives."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from relforge.errors import InputError
from relforge.features.export.compiler import Compiler, Types
from relforge.features.export.dbt import dbt_files
from relforge.features.export.dialects import Dialect, dialect_named
from relforge.features.export.script import Script
from relforge.features.guard import syntax
from relforge.features.guard.queries import Tracer
from relforge.features.library.drafting import slug
from relforge.runs import records
from relforge.runs.needs import Columns, needed_columns, needed_schema, trained_types

if TYPE_CHECKING:
    from relforge.runs.run import Run


@dataclass(frozen=True)
class Export:
    """`files` holds labels.sql, features.sql and bags.sql, as far as the run needs them, or the files for dbt.

    `str()` of it is one script. `left_out` names the features that the dialect cannot express, each with the reason.
    """

    dialect: str
    files: dict[str, str] = field(repr=False)
    left_out: dict[str, str]
    uncleaned: list[str] = field(default_factory=list)
    """What Relforge cleaned in training, and the tables that the SQL reads must not have."""

    def __str__(self) -> str:
        return "\n".join(self.files.values())

    def write(self, folder: str | Path) -> list[Path]:
        """Writes nothing if a file with other content is in the way."""
        texts = {Path(folder).expanduser() / name: text for name, text in self.files.items()}
        for path, text in texts.items():
            if file := next(filter(Path.is_file, path.parents), None):
                raise InputError(f"{file} is a file. Give --out the name of a folder.")
            if path.exists() and (path.is_dir() or path.read_bytes() != text.encode()):
                raise InputError(f"{path} exists, and Relforge does not overwrite it. Choose another --out.")
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            records.write_text(path, text)
        return list(texts)


def export(run: "Run", dialect: str, rows_table: str, namespace: str | None, dbt: bool) -> Export:
    chosen = dialect_named(dialect)
    if not all(rows_table.split(".")) or not all((namespace or "default").split(".")):
        raise InputError("--rows-table and --namespace take a name, or names with a dot between them.")
    needed = needed_columns(run.manifest, run.kept.queries, with_where=False)
    with open_compiler(run, chosen, needed, trained_types(run.manifest, needed)) as compiler:
        script = Script(compiler, run.kept.queries)
        name = slug(f"relforge {run.folder.resolve().name}")
        files = dbt_files(script, name, rows_table, namespace) if dbt else script.files(rows_table, namespace)
        return Export(chosen.name, files, script.left_out, script.uncleaned)


def open_compiler(run: "Run", dialect: Dialect, needed: Columns, types: Types, numbered: bool = False) -> Compiler:
    """For the `needed` part of the run's database. It checks the SQL that a model or a user wrote."""
    rule, schema = run.manifest.visibility, needed_schema(run.manifest.database, needed, run.manifest)
    compiler = Compiler(schema, types, rule, dialect, run.training_labels, numbered)
    for feature in run.written:
        Tracer(compiler.timeline, set()).feature(syntax.parse(feature.sql, rule.timed))
    return compiler
