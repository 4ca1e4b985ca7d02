"""Turn a source's tables into typed Parquet files."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from relforge.database.engine import interruptible, is_worth_copying, working_type
from relforge.database.schema import Cleaning
from relforge.database.sources import cache
from relforge.database.sources.conversion import Conversion, Request
from relforge.database.sources.repeats import find_repeats
from relforge.database.sources.source import MAX_CELL, Rows, Source, check_columns, find
from relforge.database.sources.spelling import respelled
from relforge.database.sql import literal, quote
from relforge.errors import InputError

Progress = Callable[[str, int, int | None], None]
GROUP_ROWS = 122_880
GROUP_BYTES = 64_000_000
_REMARKS = "relforge"


@dataclass(frozen=True)
class Loaded:
    file: Path
    types: dict[str, str]
    notices: list[str]
    settings: dict[str, str]
    cleaned: dict[Cleaning, list[str]] = field(default_factory=dict)


class Loader:
    """Reads each table of `source` at most once, however often it is typed. Use as a context manager."""

    def __init__(self, source: Source, progress: Progress | None = None) -> None:
        self._source, self._progress = source, progress
        self._staged: dict[str, tuple[Rows, Path]] = {}
        self._made: set[Path] = set()
        self._in_use: dict[str, Path] = {}
        self._connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
        self._connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def __enter__(self) -> "Loader":
        cache.forget_outdated()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._connection.close()
        for file in self._made - set(() if error else self._in_use.values()):
            file.unlink(missing_ok=True)
        cache.hand_over(self._made)

    def load(self, table: str, request: Request) -> Loaded:
        origin = self._source.file(table)
        with _reported(str(origin or f"table {table!r}")), interruptible(self._connection):
            entry = origin and cache.entry_name(origin, repr((table, request)))
            if entry and (file := cache.recall(entry)):
                self._made.add(file)
                remarks = json.loads(pq.read_metadata(file).metadata[_REMARKS.encode()])
            else:
                file, remarks = self._convert(table, request)
                if origin and entry and file != origin and entry == cache.entry_name(origin, repr((table, request))):
                    cache.keep(entry, file, origin)
            self._in_use[table] = file
            described = self._connection.execute(f"DESCRIBE FROM {_scan(file)}").fetchall()
        return Loaded(file, {name: working_type(kind) for name, kind, *_ in described}, **remarks)

    def check_key(self, table: str, file: Path, key: list[str], primary: bool = True) -> None:
        """Refuse a key that has a repeated value, or a primary key that has a missing one."""
        columns = ", ".join(map(quote, key))
        missing = " OR ".join(f"{quote(column)} IS NULL" for column in key)
        shown = ", ".join(f"{quote(column)}::VARCHAR" for column in key)
        self._allow_spill(file)
        with _reported(str(file)), interruptible(self._connection):
            if len(key) == 1 and _counts_up(file, key[0]):
                return
            faults = self._connection.execute(
                f"SELECT count(*), {shown} FROM {_scan(file)} GROUP BY {columns} "
                f"HAVING count(*) > 1 {'OR' if primary else 'AND NOT'} ({missing}) ORDER BY {columns} LIMIT 1"
            ).fetchall()
        for count, *values in faults:
            raise key_fault(table, key, count, values, primary)

    def match_key(self, table: str, child: Loaded, column: str, parent: Loaded, key: str) -> Loaded:
        """The table with a foreign key of text spelled as its parent's `key` is."""
        self._allow_spill(child.file)
        with _reported(f"table {table!r}"):
            if not (found := respelled(self._run, _scan(child.file), column, _scan(parent.file), key)):
                return child
            query, count = found
            notice = (
                f"{table}.{column}: {count:,} of its values were blank, or differed from their key only in letter case "
                "or padding. They were read as missing, or as that key."
            )
            return self._rewritten(child, query, notice, {"respelled": [column]})

    def drop_repeats(
        self, table: str, loaded: Loaded, key: list[str], ignored: Collection[str], stamps: Collection[str]
    ) -> Loaded:
        """The table with one row for each value of its primary key. Copies that contradict each other are refused."""
        used = {name: kind for name, kind in loaded.types.items() if name in stamps or not find(name, ignored)}
        with _reported(f"table {table!r}"):
            if not (repeats := find_repeats(self._run, _scan(loaded.file), used, key, stamps)):
                return loaded
            for column in sorted(repeats.conflicts, key=lambda name: -repeats.conflicts[name])[:1]:
                listed = ", ".join(map(quote, key))
                count, *values = self._run(
                    f"SELECT count(*), {', '.join(f'{quote(name)}::VARCHAR' for name in key)} FROM {repeats.table} "
                    f"GROUP BY {listed} HAVING count(DISTINCT hash({quote(column)})) > 1 ORDER BY {listed} LIMIT 1"
                )[0]
                raise InputError(
                    f"{key_fault(table, key, count, values)} They differ in {column!r}. "
                    "If that only tells loads apart, list it under `ignore`."
                )
            apart = f", apart from {', '.join(repeats.stamps)}" if repeats.stamps else ""
            notice = f"{table}: left out {repeats.extra:,} of its rows, which repeat another in every cell{apart}."
            return self._rewritten(loaded, repeats.once, notice, {"repeated": key, "load_stamp": repeats.stamps})

    def _rewritten(self, loaded: Loaded, query: str, notice: str, done: dict[Cleaning, list[str]]) -> Loaded:
        self._made.add(file := cache.new_file())
        self._connection.execute(f"COPY ({query}) TO {literal(file)} (FORMAT parquet)")
        self._in_use[next(name for name, used in self._in_use.items() if used == loaded.file)] = file
        return replace(loaded, file=file, notices=[*loaded.notices, notice], cleaned=merged(loaded.cleaned, done))

    def _run(self, query: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(query).fetchall()

    def _allow_spill(self, file: Path) -> None:
        """Small tables need no cache folder at all."""
        if (
            file.stat().st_size > GROUP_BYTES
            and not self._connection.execute("SELECT current_setting('temp_directory')").fetchall()[0][0]
        ):
            self._connection.execute(f"SET temp_directory = {literal(cache.new_file().with_suffix('.spill'))}")

    def _convert(self, table: str, request: Request) -> tuple[Path, dict]:
        rows, file = self._stage(table, request.only)
        self._allow_spill(file)
        self._offer(file)
        conversion = Conversion(self._connection, rows, request)
        remarks = {
            "notices": rows.notices + conversion.notices,
            "settings": conversion.settings,
            "cleaned": conversion.cleaned,
        }
        is_final = isinstance(rows.data, Path) or not self._source.file(table)
        if conversion.select or not is_final:
            self._made.add(file := cache.new_file())
            self._connection.execute(
                f"COPY (SELECT {conversion.select or '*'} FROM incoming) TO {literal(file)} "
                f"(FORMAT parquet, KV_METADATA {{{_REMARKS}: encode({literal(json.dumps(remarks))})}})"
            )
        return file, remarks

    def _offer(self, file: Path) -> None:
        """Name the file `incoming`. A wide one is copied, as typing takes a query a column and each plans them all."""
        shape = pq.read_metadata(file)
        relation = "TABLE" if is_worth_copying(shape.num_rows, shape.num_columns) else "VIEW"
        self._connection.execute("USE main; DROP SCHEMA IF EXISTS offered CASCADE; CREATE SCHEMA offered; USE offered")
        self._connection.execute(f"CREATE {relation} incoming AS FROM {_scan(file)}")

    def _stage(self, table: str, only: tuple[str, ...]) -> tuple[Rows, Path]:
        if table not in self._staged:
            rows = self._source.read_part(table, only)
            if isinstance(rows.data, Path):
                check_columns(pq.read_schema(rows.data).names, rows.place)
                file = rows.data
            else:
                check_columns(rows.data.schema.names, rows.place)
                self._made.add(file := cache.new_file())
                self._write(table, rows, rows.data, file)
            self._staged[table] = rows, file
        return self._staged[table]

    def _write(self, table: str, rows: Rows, batches: pa.RecordBatchReader, file: Path) -> None:
        text = [column.name for column in batches.schema if column.type in (pa.string(), pa.large_string())]
        done, held, group = 0, 0, []
        with pq.ParquetWriter(file, batches.schema, use_dictionary=text, store_schema=False) as writer:
            for batch in batches:
                for name in text if batch.nbytes > MAX_CELL else ():
                    if (pc.max(pc.binary_length(batch[name])).as_py() or 0) > MAX_CELL:
                        raise InputError(
                            f"{rows.place}: column {name!r} has a cell over {MAX_CELL // 10**6} MB. Shorten it."
                        )
                done, held = done + len(batch), held + batch.nbytes
                group.append(batch)
                if sum(map(len, group)) >= GROUP_ROWS or held >= GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    held, group = 0, []
                if self._progress:
                    self._progress(table, done, rows.total and max(rows.total, done))
            writer.write_table(pa.Table.from_batches(group, batches.schema))
        if self._progress:
            self._progress(table, done, done)


def merged(first: dict[Cleaning, list[str]], second: dict[Cleaning, list[str]]) -> dict[Cleaning, list[str]]:
    """Two records of cleaning as one."""
    both = {kind: list(dict.fromkeys([*first.get(kind, ()), *second.get(kind, ())])) for kind in first | second}
    return {kind: columns for kind, columns in both.items() if columns}


def key_fault(table: str, key: list[str], count: int, values: list[str | None], primary: bool = True) -> InputError:
    value = ", ".join(f"{c} = {'NULL' if v is None else v[:60]}" for c, v in zip(key, values, strict=True))
    if not primary:
        return InputError(
            f"Table {table!r} has {count:,} rows with {value}, so a reference to it is ambiguous. "
            "Correct the rows, or remove that foreign key in schema.yaml."
        )
    return InputError(
        f"Table {table!r} has {count:,} row{'s' * (count > 1)} with the primary key {value}. Each row needs "
        "a key of its own: correct the rows, or name another `primary_key` in schema.yaml."
    )


def _scan(file: Path) -> str:
    return f"read_parquet({literal(file)}, hive_partitioning = false)"


def _counts_up(file: Path, column: str) -> bool:
    """Most keys do, which proves them unique at a tenth of the cost of grouping."""
    parquet, last = pq.ParquetFile(file), None
    if column not in parquet.schema_arrow.names or not pa.types.is_integer(parquet.schema_arrow.field(column).type):
        return False
    for batch in parquet.iter_batches(columns=[column], use_threads=False):
        values = batch[column].to_numpy(zero_copy_only=False)
        if batch[column].null_count or (values[1:] <= values[:-1]).any() or (last is not None and values[0] <= last):
            return False
        last = values[-1]
    return True


@contextmanager
def _reported(place: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, duckdb.IOException, duckdb.InvalidInputException) as error:
        raise InputError(
            f"Cannot load {place}: {str(error).splitlines()[0]} Check that it is whole and readable, and that the "
            "cache (RELFORGE_CACHE) has room."
        ) from None
