"""PostgreSQL, read with COPY."""

import selectors
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from relforge.database.sources.catalog import Constraint, Relation
from relforge.database.sources.dialect import Dialect, arrow_schema, csv_batches
from relforge.database.sources.source import Rows, among
from relforge.database.sql import quote
from relforge.errors import InputError
from relforge.interrupts import POLL_SECONDS

ROW_SECURITY = "row_security"
"""The URL option that, set to `on`, accepts the rows that a table's policies let this user see."""
_RELATIONS = """
SELECT n.nspname, c.relname, c.relkind IN ('v', 'm', 'f'), nullif(greatest(c.reltuples, 0), 0)::bigint,
       has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
  AND n.nspname !~ '^(pg_|_timescaledb|information_schema$)'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
"""
_FOREIGN_KEYS = """
SELECT array(SELECT attname::text FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY(conkey)
             ORDER BY array_position(conkey, attnum)),
       n.nspname, parent.relname,
       array(SELECT attname::text FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY(confkey)
             ORDER BY array_position(confkey, attnum))
FROM pg_constraint JOIN pg_class AS parent ON parent.oid = confrelid JOIN pg_namespace AS n ON n.oid = relnamespace
WHERE contype = 'f' AND conrelid = %s::text::regclass ORDER BY conkey
"""
_POLICIES_SHOW_ALL = """
SELECT bool_or(polpermissive AND open) AND bool_and(polpermissive OR open)
FROM pg_policy, LATERAL (SELECT pg_get_expr(polqual, polrelid) = 'true') AS condition(open)
WHERE polrelid = %s::text::regclass AND polcmd IN ('r', '*')
  AND EXISTS (SELECT FROM unnest(polroles) AS role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END)
"""
# Leaves out infinity and years before 1, which other programs cannot hold.
_TIME = "CASE WHEN {0} >= '0001-01-01' AND {0} < '10000-01-01' THEN {0}::timestamp END"
_SELECTS = {
    **dict.fromkeys(("int2", "int4", "int8"), ("BIGINT", "{0}")),
    **dict.fromkeys(("float4", "float8", "numeric"), ("DOUBLE", "{0}")),
    **dict.fromkeys(("date", "timestamp", "timestamptz"), ("TIMESTAMP", _TIME)),
    "bool": ("BOOLEAN", "{0}"),
    "money": ("DOUBLE", "{0}::numeric"),
    "interval": ("DOUBLE", "extract(epoch FROM {0})"),
    "bpchar": ("VARCHAR", "{0}::text"),
}


class Postgres(Dialect):
    def begin(self) -> None:
        self.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        # A scan that joins another one midway would return the rows in a different order.
        self.run(
            "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3; "
            "SET LOCAL client_encoding = 'UTF8'; SET LOCAL synchronize_seqscans = off"
        )

    def relations(self) -> list[Relation]:
        listed = self.run(_RELATIONS)
        if closed := [f"{namespace}.{name}" for namespace, name, *_, readable in listed if not readable]:
            self.notices.append(f"Left out, as this user may not read them: {', '.join(closed[:20])}.")
        return [Relation(*row[:4]) for row in listed if row[4]]

    def foreign_keys(self, relation: Relation) -> list[Constraint]:
        # Reflection confuses parents of one name in two namespaces.
        return [Constraint(*row) for row in self.run(_FOREIGN_KEYS, _name(relation))]

    def read(self, relation: Relation, place: str, only: Sequence[str]) -> Rows:
        driver: Any = self.connection.connection.driver_connection
        name = _name(relation)
        notices = self._check_row_security(name, place)
        described = among(driver.execute(f"SELECT * FROM {name} LIMIT 0").description, only)
        query = "SELECT oid, typname, typcategory FROM pg_type WHERE oid = ANY(%s)"
        types = {oid: rest for oid, *rest in self.run(query, [column.type_code for column in described])}
        kinds, selects, hints, untyped = {}, [], {}, set()
        for column in described:
            declared, category = types[column.type_code]
            kind, select = _SELECTS.get(declared, ("VARCHAR", "{0}"))
            if category == "A":
                select, hints[column.name] = "to_json({0}::text[])", "VARCHAR[]"
            elif declared == "numeric" and not column.scale:  # Possibly keys, which a double would round
                kind = "VARCHAR"
                untyped.add(column.name)
                select = "{0}" if column.scale == 0 else "{0} + 0.0000"
            kinds[column.name] = kind
            selects.append(select.format(quote(column.name)))
        lines = _copy(driver, f"COPY (SELECT {', '.join(selects)} FROM {name}) TO STDOUT (FORMAT csv)")
        batches = csv_batches(lines, arrow_schema(kinds))
        return Rows(place, batches, relation.rows, frozenset(untyped), hints, notices=notices)

    def _check_row_security(self, name: str, place: str) -> list[str]:
        """Refuse a table or view of which policies may hide rows, or give a notice if the URL accepts that."""
        from psycopg.errors import InsufficientPrivilege

        driver: Any = self.connection.connection.driver_connection
        # With this setting, the server refuses a query to which it would apply a policy, also through views.
        driver.execute("SAVEPOINT probe; SET LOCAL row_security = off")
        try:
            driver.execute(f"SELECT FROM {name} LIMIT 0")
            return []
        except InsufficientPrivilege:
            pass
        finally:
            driver.execute("ROLLBACK TO probe; RELEASE probe")
        driver.execute(f"SELECT FROM {name} LIMIT 0")  # Any other lack of privilege is reported as it is.
        if self.run(_POLICIES_SHOW_ALL, name)[0][0]:
            return []
        if self.connection.get_execution_options().get(ROW_SECURITY):
            return [f"{place} has row-level security, so only the rows that this user may see were read."]
        raise InputError(
            f"{place} has row-level security, which may hide rows from this user. Connect as a user with BYPASSRLS, "
            f"leave the table out with --tables, or add ?{ROW_SECURITY}=on to the URL to accept the visible rows."
        )


def _name(relation: Relation) -> str:
    return f"{quote(relation.namespace or '')}.{quote(relation.name)}"


def _copy(driver: Any, statement: str) -> Iterator[bytes]:
    """Goes straight to libpq, as psycopg's own loop costs more per row than all the rest."""
    from psycopg import OperationalError, pq

    wire = driver.pgconn
    wire.send_query(statement.encode())
    result = _next_result(driver)
    if result.status == pq.ExecStatus.COPY_OUT:
        receive = wire.get_copy_data
        while (message := receive(1))[0] >= 0:
            if message[0]:
                yield message[1]
            else:
                _wait(driver)
        result = _next_result(driver)
    while _next_result(driver):
        pass
    if result.status != pq.ExecStatus.COMMAND_OK:
        raise OperationalError(result.get_error_message())


def _next_result(driver: Any) -> Any:
    while driver.pgconn.is_busy():
        _wait(driver)
    return driver.pgconn.get_result()


def _wait(driver: Any) -> None:
    """For more from the server. Waiting inside libpq would be deaf to Ctrl-C."""
    from psycopg import Error

    wire = driver.pgconn
    try:
        with selectors.DefaultSelector() as selector:
            has_unsent = wire.flush()
            selector.register(wire.socket, selectors.EVENT_WRITE if has_unsent else selectors.EVENT_READ)
            selector.select(POLL_SECONDS)
        wire.consume_input()
    except KeyboardInterrupt:
        with suppress(Error):
            driver.cancel()  # or the server works on until it has a row to send
        raise
