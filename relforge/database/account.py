"""A table's account of time, in words."""

from relforge.database.schema import Schema
from relforge.database.visibility import awaited

BRING_IN = (
    "in schema.yaml, replace its `kind: unknown` with `time: COLUMN`, with `kind: items` if its rows were written "
    "with the rows that they refer to, or with `kind: attributes` if they were always there."
)


def account(schema: Schema, name: str) -> str:
    """From when a row of the table is visible to a task with time."""
    table = schema.tables[name]
    if table.kind == "unknown" and not table.time:
        return "never"
    start = f"the end of the {table.period} of {table.time}" if table.period else table.time
    moments = [moment for moment in (start, table.recorded) if moment]
    moments += dict.fromkeys(f"its row of {link.parent}" for link in awaited(schema, name))
    if not moments:
        return "always"
    return f"from {moments[0]}" if len(moments) == 1 else f"from the latest of {', '.join(moments)}"
