"""Reading any database that SQLAlchemy knows. The common ones have faster subclasses."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa

from relforge.database.sources.catalog import Constraint, Relation
from relforge.database.sources.source import Rows, among, in_batches

# Small enough that the socket's buffer keeps the server busy while a block is parsed.
CSV_BLOCK_BYTES = 500_000
ARROW_TYPES = {"BIGINT": pa.int64(), "DOUBLE": pa.float64(), "BOOLEAN": pa.bool_(), "TIMESTAMP": pa.timestamp("us")}
_HINTS = {
    **{int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN", date: "TIMESTAMP", datetime: "TIMESTAMP"},
    list: "VARCHAR[]",
}


class Dialect:
    """One connection, whose single transaction sees every table at the same moment where the database offers that."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.notices: list[str] = []

    def begin(self) -> None:
        driver: Any = self.connection.connection.dbapi_connection
        try:
            offered = self.connection.dialect.get_isolation_level_values(driver) or ()
        except NotImplementedError:  # The method is optional, and warehouses leave it out.
            return
        # Only the first two read a snapshot without making writers wait.
        for level in [level for level in ("SNAPSHOT", "REPEATABLE READ", "SERIALIZABLE") if level in offered][:1]:
            self.connection.execution_options(isolation_level=level)

    def relations(self) -> list[Relation]:
        inspector = sa.inspect(self.connection)
        default = inspector.default_schema_name
        tables = [Relation(default, name) for name in inspector.get_table_names()]
        return tables + [Relation(default, name, True) for name in inspector.get_view_names()]

    def primary_key(self, relation: Relation) -> list[str]:
        return sa.inspect(self.connection).get_pk_constraint(relation.name, relation.namespace)["constrained_columns"]

    def foreign_keys(self, relation: Relation) -> list[Constraint]:
        return [
            Constraint(
                link["constrained_columns"],
                link["referred_schema"] or relation.namespace,
                link["referred_table"],
                link["referred_columns"],
            )
            for link in sa.inspect(self.connection).get_foreign_keys(relation.name, relation.namespace)
        ]

    def read(self, relation: Relation, place: str, only: Sequence[str]) -> Rows:
        """Values arrive as text, and the declared types as hints: drivers differ too much to trust with more."""
        columns = sa.inspect(self.connection).get_columns(relation.name, relation.namespace)
        typed = among([(column["name"], column["type"]) for column in columns], only)
        kinds = {name: _python_type(kind) for name, kind in typed}
        table = sa.table(relation.name, *(sa.column(*column) for column in typed), schema=relation.namespace)
        result = self.connection.execute(sa.select(table), execution_options={"stream_results": True})
        schema = pa.schema([(name, pa.string()) for name in kinds])
        batches = row_batches(([_text(value) for value in row] for row in result), schema)
        untyped = frozenset(name for name, kind in kinds.items() if kind in (Decimal, object))
        return Rows(place, batches, untyped=untyped, hints={n: _HINTS[k] for n, k in kinds.items() if k in _HINTS})

    def run(self, sql: str, *parameters: object) -> Sequence[Any]:
        options = {"no_parameters": not parameters}
        result = self.connection.exec_driver_sql(sql, parameters or None, execution_options=options)
        return result.all() if result.returns_rows else []


def arrow_schema(kinds: Mapping[str, str]) -> pa.Schema:
    return pa.schema([(name, ARROW_TYPES.get(kind, pa.string())) for name, kind in kinds.items()])


def row_batches(rows: Iterable[Sequence[Any]], schema: pa.Schema) -> pa.RecordBatchReader:
    return in_batches(rows, schema, lambda chunk: pa.table(list(map(list, zip(*chunk, strict=True))), schema=schema))


def csv_batches(lines: Iterable[bytes], schema: pa.Schema) -> pa.RecordBatchReader:
    """Parse rows that a server wrote as CSV, each with its line end. An unquoted empty field is NULL."""
    parse = pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
    convert = pyarrow.csv.ConvertOptions(
        column_types=schema,
        null_values=[""],
        true_values=["t"],
        false_values=["f"],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )

    def parsed(block: io.BytesIO) -> list[pa.RecordBatch]:
        read = pyarrow.csv.ReadOptions(column_names=schema.names, block_size=block.tell() + 1, use_threads=False)
        return pyarrow.csv.read_csv(pa.py_buffer(block.getbuffer()), read, parse, convert).to_batches()

    def batches() -> Iterator[pa.RecordBatch]:
        block, size = io.BytesIO(), 0
        for line in lines:
            size += block.write(line)
            if size > CSV_BLOCK_BYTES:
                yield from parsed(block)
                block, size = io.BytesIO(), 0
        if size:
            yield from parsed(block)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _python_type(kind: sa.types.TypeEngine) -> type:
    try:
        return kind.python_type
    except NotImplementedError:
        return object


def _text(value: object) -> str | None:
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    if isinstance(value, bytes):
        return value.hex()
    return None if value is None else str(value)
