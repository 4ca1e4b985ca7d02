"""MariaDB and MySQL. The server writes each row as one CSV line, which spares the driver most of its work."""

from collections.abc import Iterator, Sequence
from typing import Any

from relforge.database.sources.catalog import Relation
from relforge.database.sources.dialect import Dialect, arrow_schema, csv_batches
from relforge.database.sources.source import Rows, among
from relforge.errors import InputError

_TEXT = """CONCAT('"', REPLACE(CONVERT({0} USING utf8mb4), '"', '""'), '"')"""
_BINARY = ("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob")
_SHAPES = ("geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon")
_SELECTS = {
    **dict.fromkeys(("tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit"), ("BIGINT", "{0} + 0")),
    **dict.fromkeys(("float", "double", "decimal"), ("DOUBLE", "{0}")),
    # Arithmetic turns zero dates and impossible ones into NULL.
    **dict.fromkeys(("date", "datetime", "timestamp"), ("TIMESTAMP", "IF(YEAR({0}), {0} + INTERVAL 0 SECOND, NULL)")),
    **dict.fromkeys((*_BINARY, *_SHAPES), ("VARCHAR", "HEX({0})")),
}


class MySQL(Dialect):
    def begin(self) -> None:
        self.run("SET time_zone = '+00:00', net_write_timeout = 600")
        self.run("SET NAMES utf8mb4")
        self.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")

    def relations(self) -> list[Relation]:
        if not self.connection.dialect.default_schema_name:
            raise InputError("The URL names no database. End it with one, as in mysql://user@host/shop.")
        listed = self.run(
            "SELECT table_schema, table_name, table_type = 'VIEW', table_rows FROM information_schema.tables "
            "WHERE table_schema = DATABASE() AND table_type <> 'SEQUENCE'"
        )
        return [Relation(*row) for row in listed]

    def read(self, relation: Relation, place: str, only: Sequence[str]) -> Rows:
        kinds, fields, hints = {}, [], {}
        for name, full, *_ in among(self.run(f"SHOW COLUMNS FROM {_quote(relation.name)}"), only):
            declared = full.replace("(", " ").split()[0]
            kind, select = _SELECTS.get(declared, ("VARCHAR", _TEXT))
            if full in ("tinyint(1)", "bit(1)"):
                hints[name] = "BOOLEAN"
            elif (declared == "bigint" and "unsigned" in full) or (declared == "decimal" and ",0)" in full):
                kind, hints[name] = "VARCHAR", "BIGINT"
            kinds[name] = kind
            fields.append(f"IFNULL(CONVERT({select.format(_quote(name))} USING utf8mb4), '')")
        query = f"SELECT CAST(CONCAT_WS(',', {', '.join(fields)}) AS BINARY) FROM {_quote(relation.name)}"
        return Rows(place, csv_batches(self._lines(query, place), arrow_schema(kinds)), relation.rows, hints=hints)

    def _lines(self, query: str, place: str) -> Iterator[bytes]:
        from pymysql.cursors import SSCursor

        driver: Any = self.connection.connection.driver_connection
        cursor = driver.cursor(SSCursor)
        cursor.execute(query)
        try:
            for (line,) in cursor:
                if line is None:
                    raise InputError(f"{place} has a row larger than the server's max_allowed_packet. Raise that.")
                yield line + b"\n"
        finally:
            # After a failure, the driver's destructors would read on from a closed socket and print tracebacks.
            cursor._result.unbuffered_active = False


def _quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
