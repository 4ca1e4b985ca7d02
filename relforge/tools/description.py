"""A database in words for a model, within a size that does not depend on the database."""

from collections.abc import Mapping, Sequence

from relforge.database.schema import Relationship
from relforge.database.visibility import INHERITED_TIME, Timeline
from relforge.errors import suggest
from relforge.features.library.drafting import name as quoted_if_needed
from relforge.features.rewrite import find_table
from relforge.tools.sharing import Sharing

CHARACTERS = 12_000
COLUMNS_A_PAGE = 50
NAME_CHARACTERS = 100
LEFT_OUT = "Left out for size:"


def describe_database(
    sharing: Sharing, selection: Mapping[str, Sequence[str]] | None = None, characters: int = CHARACTERS
) -> str:
    """Every table, or the selected tables and columns, in about `characters`.

    Tables come in the order of `selection`, or else nearest to the entity first. Where room is short, later ones lose
    their statistics, then their columns, then their names, and a line that starts with LEFT_OUT says so.
    """
    timeline = sharing.timeline
    tables = list(selection or dict.fromkeys([*routes(timeline), *timeline.tables]))
    names = _fitting([f"{sql_name(table)}, " for table in tables], characters // 3)
    room, detailed = characters - sum(map(len, names)), 0
    blocks: list[str] = []
    for table in tables:
        block = _block(sharing, table, (selection or {}).get(table), statistics=False)
        # The last third of the room is for the statistics of the first tables.
        if blocks and room - len(block) < characters // 3:
            break
        blocks.append(block)
        room -= len(block)
    for table, brief in zip(tables, list(blocks), strict=False):
        full = _block(sharing, table, (selection or {}).get(table), statistics=True)
        if len(full) - len(brief) <= room:
            blocks[tables.index(table)], room, detailed = full, room - len(full) + len(brief), detailed + 1
    gaps = [f"the statistics of {len(blocks) - detailed} tables above"] * (detailed < len(blocks))
    if unlisted := len(tables) - len(blocks):
        unnamed = len(tables) - max(len(names), len(blocks))
        listed = "".join(names[len(blocks) :]) + f"and {unnamed} more" * bool(unnamed)
        gaps.append(f"the columns of {unlisted} tables ({listed.removesuffix(', ')})")
    return "\n\n".join(blocks + [f"{LEFT_OUT} {'; '.join(gaps)}."] * bool(gaps))


def describe_table(sharing: Sharing, name: str, first_column: int = 0) -> str:
    """One table with its statistics, a page of columns at a time, and the tables that refer to it."""
    timeline = sharing.timeline
    if not (table := find_table(timeline, name.strip('"'))):
        return f"There is no table {name!r}. {suggest(name, timeline.tables)}"
    children = [f"{_columns(k.child, k.columns)}, " for k in timeline.relationships if k.parent == table]
    referred = f"\nReferred to by {''.join(_fitting(children, 1000))[:-2]}" * bool(children)
    return _block(sharing, table, list(timeline.columns(table))[first_column:], statistics=True) + referred


def routes(timeline: Timeline) -> dict[str, list[Relationship]]:
    """A shortest chain of foreign keys from the entity to each table that has one, nearest first."""
    found: dict[str, list[Relationship]] = {t: [] for t in timeline.tables if t == timeline.visibility.entity}
    queue = list(found)
    for table in queue:
        for link in timeline.relationships:
            other = link.parent if link.child == table else link.child
            if table in (link.child, link.parent) and other not in found:
                found[other] = [*found[table], link]
                queue.append(other)
    return found


def sql_name(name: str) -> str:
    """A name as a query spells it, on one line."""
    return " ".join(quoted_if_needed(name[:NAME_CHARACTERS]).splitlines())


def _block(sharing: Sharing, table: str, columns: Sequence[str] | None, statistics: bool) -> str:
    timeline, types = sharing.timeline, sharing.timeline.columns(table)
    spec, rows, columns = timeline.schema.tables[table], sharing.profiles[table].rows, list(columns or types)
    clock = timeline.clock(table) or spec.time
    facts = [sharing.figure(f"{rows:,} rows", rows)]
    if spec.primary_key and set(spec.primary_key) <= set(types):
        facts.append(f"key {', '.join(map(sql_name, spec.primary_key))}")
    if clock in types:
        facts.append(f"time {sql_name(clock)}" + ", taken from the rows that it refers to" * (clock == INHERITED_TIME))
    lines = [f"TABLE {sql_name(table)}" + f" ({'; '.join(filter(None, facts))})" * any(facts)]
    links = [link for link in timeline.relationships if link.child == table][:COLUMNS_A_PAGE]
    lines += [f"  {_columns(table, link.columns)} -> {_columns(link.parent, link.key)}" for link in links]
    late, entries = timeline.late(table), []
    for column in columns[:COLUMNS_A_PAGE]:
        known_at = spec.known_at.get(column, column if column in spec.known_at.values() else None)
        until = sql_name(known_at) if known_at in types else "it is known"
        detail = sharing.column(table, column) if statistics else ""
        entry = f"{sql_name(column)} {types[column]}" + f" [NULL until {until}]" * (column in late)
        is_identifier = sharing.profiles[table].columns[column].kind == "identifier"
        entry += " [identifier]" * (is_identifier and column not in spec.primary_key)
        entries.append(entry + f": {detail}" * bool(detail))
    if more := len(columns) - len(entries):
        entries.append(f"({LEFT_OUT} {more} more columns)")
    return "\n".join([*lines, "  " + ("\n  " if statistics and sharing.level != "schema" else ", ").join(entries)])


def _columns(table: str, columns: Sequence[str]) -> str:
    listed = ", ".join(map(sql_name, columns))
    return f"{sql_name(table)}.{listed if len(columns) == 1 else f'({listed})'}"


def _fitting(parts: list[str], characters: int) -> list[str]:
    """The first parts that fit."""
    return [part for part in parts if (characters := characters - len(part)) >= 0]
