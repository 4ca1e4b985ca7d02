"""SQLite, where a column's declared type binds none of its values."""

from collections.abc import Sequence
from typing import Any

from relforge.database.sources.catalog import Relation
from relforge.database.sources.dialect import Dialect, arrow_schema, row_batches
from relforge.database.sources.source import Rows, among
from relforge.database.sql import quote

_HINTS = {"BOOL": "BOOLEAN", "DATE": "TIMESTAMP", "TIMESTAMP": "TIMESTAMP"}
_AFFINITIES = {"INT": "BIGINT", "REAL": "DOUBLE", "FLOA": "DOUBLE", "DOUB": "DOUBLE", "DEC": "DOUBLE", "NUM": "DOUBLE"}


class SQLite(Dialect):
    def begin(self) -> None:
        self.run("BEGIN")

    def read(self, relation: Relation, place: str, only: Sequence[str]) -> Rows:
        table = quote(relation.name)
        columns = self.run("SELECT name, upper(type) FROM pragma_table_xinfo(?) WHERE hidden <> 1", relation.name)
        # The shell's .import makes every column TEXT and declares no key.
        imported = all(declared in ("TEXT", "") for _, declared in columns) and not self.run(
            "SELECT 1 FROM pragma_table_info(?) WHERE pk", relation.name
        )
        columns = among(columns, only)
        classes = ", ".join(f"group_concat(DISTINCT typeof({quote(name)}))" for name, _ in columns)
        total, *found = self.run(f"SELECT count(*), {classes} FROM {table}")[0]
        kinds, selects, hints, untyped = {}, [], {}, set()
        for (name, declared), listed in zip(columns, found, strict=True):
            held, value = set((listed or "null").split(",")) - {"null"}, quote(name)
            affinity = next((kind for word, kind in _AFFINITIES.items() if word in declared), "VARCHAR")
            kinds[name] = "VARCHAR" if held - {"integer", "real"} else "DOUBLE" if "real" in held else affinity
            if held == {"integer"}:
                kinds[name] = "BIGINT"
            if kinds[name] == "VARCHAR":
                value = f"CASE typeof({value}) WHEN 'blob' THEN hex({value}) ELSE CAST({value} AS TEXT) END"
                if imported or affinity != "VARCHAR" or held & {"integer", "real"}:
                    untyped.add(name)
            if hint := next((kind for word, kind in _HINTS.items() if word in declared), None):
                hints[name] = hint
            selects.append(f"CAST({value} AS REAL)" if kinds[name] == "DOUBLE" else value)
        driver: Any = self.connection.connection.driver_connection
        rows = driver.execute(f"SELECT {', '.join(selects)} FROM {table}")
        return Rows(place, row_batches(rows, arrow_schema(kinds)), total, frozenset(untyped), hints)
