"""Give Spark's tables the engine types, and check their keys. Only single values reach this process."""

from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from relforge.database.engine import working_type
from relforge.database.sources.conversion import NOUNS, Request, Want
from relforge.database.sources.loader import Loaded, Loader, key_fault
from relforge.database.sources.source import check_columns, find, fold
from relforge.errors import InputError
from relforge.features.export.dialects import SPARK

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_WHOLE = "CASE WHEN TRY_CAST({0} AS DOUBLE) % 1 = 0 THEN TRY_CAST(TRY_CAST({0} AS DECIMAL(38, 0)) AS BIGINT) END"
_AS_TEXT = "REGEXP_REPLACE(CAST({0} AS STRING), '[.]0+$', '')"
_LOOSE = f"LOWER(REGEXP_REPLACE({SPARK.trimmed.format('v')}, '^0*([0-9]+)([.]0+)?$', '$1'))"
_CONVERSIONS = {
    ("DOUBLE", "BIGINT"): _WHOLE,
    ("VARCHAR", "BIGINT"): _WHOLE,
    ("BOOLEAN", "BIGINT"): "{0}",
    ("BOOLEAN", "DOUBLE"): "{0}",
    ("BIGINT", "DOUBLE"): "{0}",
    ("VARCHAR", "DOUBLE"): "TRY_CAST({0} AS DOUBLE)",
    ("BOOLEAN", "VARCHAR"): _AS_TEXT,
    ("BIGINT", "VARCHAR"): _AS_TEXT,
    ("DOUBLE", "VARCHAR"): _AS_TEXT,
}
"""Between other types no value fits. Text is never read as a time, whose zone Spark would take from the session."""


class SparkLoader(Loader):
    """No file is written: `Loaded.file` is only the name under which `results` hold a table and its types."""

    def __init__(self, frame: Callable[[str], "DataFrame"]) -> None:
        self._frame = cache(frame)
        self._frames: dict[Path, DataFrame] = {}
        self._types: dict[Path, dict[str, str]] = {}
        self.results: tuple[dict, dict] = (self._frames, self._types)

    def load(self, table: str, request: Request) -> Loaded:
        stored = self._frame(table)
        check_columns(stored.columns, f"Table {table!r}")
        frame, spellings = by_position(stored), {fold(name): name for name in request.spellings}
        types, columns = {}, []
        for (name, spark_type), column in zip(stored.dtypes, frame.columns, strict=True):
            kind, sql = _engine_type(spark_type), column
            if (want := request.wants.get(fold(name))) and want.kind != kind:
                kind, sql = _converted(frame, column, kind, want, f"Table {table!r}: column {name!r}")
            if request.clean and spark_type.startswith(("string", "varchar", "char")) and kind == "VARCHAR":
                sql = _trimmed(sql, name, request, f"Table {table!r}: column {name!r}")
            types[spellings.get(fold(name), name)] = kind
            columns.append(SPARK.read[kind].format(sql))
        key = Path(str(len(self._frames))).absolute()
        self._frames[key], self._types[key] = frame.selectExpr(*columns).toDF(*types), types
        return Loaded(key, types, [], {})

    def match_key(self, table: str, child: Loaded, column: str, parent: Loaded, key: str) -> Loaded:
        """Refuse a foreign key that would match its parent only if it were respelled."""
        ours, theirs = self._distinct(child, column), self._distinct(parent, key)
        loose_keys = theirs.selectExpr(f"{_LOOSE} AS loose").groupBy("loose").count()
        if loose_keys.where("count > 1").take(1):
            return child
        orphans = ours.join(theirs, "v", "left_anti").selectExpr("v", f"{_LOOSE} AS loose")
        for (example,) in orphans.join(loose_keys, "loose", "left_semi").select("v").take(1):
            raise InputError(
                f"Table {table!r}: column {column!r} has {example[:60]!r}, which matches its key only if letter case "
                "or padding is overlooked. Spark reads keys as they are stored: correct it in the table, or in a view."
            )
        return child

    def drop_repeats(
        self, table: str, loaded: Loaded, key: list[str], ignored: Collection[str], stamps: Collection[str]
    ) -> Loaded:
        """Spark keeps every row, so a repeated key is refused."""
        return loaded

    def _distinct(self, loaded: Loaded, column: str) -> "DataFrame":
        position = list(self._types[loaded.file]).index(column)
        return by_position(self._frames[loaded.file]).selectExpr(f"c{position} AS v").distinct()

    def check_key(self, table: str, file: Path, key: list[str], primary: bool = True) -> None:
        columns = [f"c{list(self._types[file]).index(name)}" for name in key]
        missing = " OR ".join(f"{column} IS NULL" for column in columns)
        faulty = f"count > 1 {'OR' if primary else 'AND NOT'} ({missing})"
        faults = by_position(self._frames[file]).groupBy(*columns).count().where(faulty).orderBy(*columns)
        for *values, count in faults.take(1):
            raise key_fault(table, key, count, [None if value is None else str(value) for value in values], primary)


def by_position(frame: "DataFrame") -> "DataFrame":
    """The columns as c0, c1, ..., so that no user's name has to be written as SQL."""
    return frame.toDF(*(f"c{i}" for i in range(len(frame.columns))))


def _trimmed(sql: str, name: str, request: Request, place: str) -> str:
    if find(name, request.wants) and find(name, request.cleaned.get("normalized", ())):
        raise InputError(
            f"{place} had accents in two characters, or \\N for NULL, when the model was trained. "
            "Spark cannot clean that: score without it, or train again on corrected text."
        )
    return sql if find(name, request.keys) else SPARK.trimmed.format(sql)


def _engine_type(spark_type: str) -> str:
    if spark_type.startswith("decimal") and spark_type.endswith(",0)"):
        return "BIGINT"  # such columns hold keys that a double would round
    return "VARCHAR[]" if spark_type.startswith("array") else working_type(spark_type.upper())


def _converted(frame: "DataFrame", column: str, held: str, want: Want, place: str) -> tuple[str, str]:
    """The type that the column ends up with, and its SQL. `Want` says what becomes of values that do not fit."""
    if want.reason == "trained" and (held, want.kind) == ("DOUBLE", "BIGINT"):
        return held, column
    was_text = want.reason == "trained" and want.kind == "VARCHAR"
    sql = "NULL" if was_text else _CONVERSIONS.get((held, want.kind), "NULL").format(column)
    if want.reason == "reference":
        return want.kind, sql
    for (example,) in frame.where(f"{column} IS NOT NULL AND {sql} IS NULL").select(column).take(1):
        if want.reason == "hint":
            return held, column
        why = ", as it did when the model was trained" * (want.reason == "trained")
        raise InputError(
            f"{place} must hold {NOUNS.get(want.kind, 'text')}{why}, but has {str(example)[:60]!r}. "
            "Spark reads columns as they are stored: give it that type in the table, or in a view."
        )
    return want.kind, sql
