"""Time `connect` against `pandas.read_sql` on a PostgreSQL table.

python -m relforge.evals.load_speed postgresql://user@host/scratch
"""

import json
import statistics
import sys
import time
import uuid
from collections.abc import Callable

import pandas as pd

from relforge.database.connect import connect
from relforge.database.schema import Schema, Table
from relforge.database.sources.server import create_engine, parse_url

_ORDER_LINES = """
SELECT i::bigint AS line_id, (500000 + i / 20)::text AS invoice, mod(i, 4000) AS product,
       left(md5(mod(i, 4000)::text), 26) AS description, 1 + mod(i, 24) AS quantity,
       (mod(i, 4999) / 100.0)::numeric(10, 2) AS price,
       timestamp '2020-01-01' + i / 20 * interval '7 minutes' AS sold_at
FROM generate_series(1, {rows}) AS i
"""


def measure(url: str, rows: int = 1_000_000, repeats: int = 3) -> dict[str, float]:
    """Median seconds of each reader, taking turns on a table of order lines that is made for this and then dropped."""
    engine, table = create_engine(parse_url(url)), f"load_speed_{uuid.uuid4().hex[:8]}"
    schema = Schema(tables={table: Table(primary_key=["line_id"], time="sold_at")})
    readers: dict[str, Callable[[], object]] = {
        "relforge": lambda: connect(url, schema),
        "pandas": lambda: pd.read_sql(f"SELECT * FROM {table}", engine),
    }
    seconds: dict[str, list[float]] = {name: [] for name in readers}
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"CREATE TABLE {table} AS {_ORDER_LINES.format(rows=rows)}")
        try:
            connection.exec_driver_sql(f"VACUUM ANALYZE {table}")
            for name, read in [*readers.items()] * repeats:
                start = time.perf_counter()
                read()
                seconds[name].append(time.perf_counter() - start)
        finally:
            connection.exec_driver_sql(f"DROP TABLE {table}")
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    return {"rows": rows, **medians, "speedup": medians["pandas"] / medians["relforge"]}


if __name__ == "__main__":
    json.dump(measure(sys.argv[1]), sys.stdout, indent=2)
