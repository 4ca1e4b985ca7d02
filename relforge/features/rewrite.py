"""Apply the visibility rule to any query, by replacing each table with what is visible of it."""

from typing import cast

from sqlglot import exp, parse_one

from relforge.database.sql import quote
from relforge.database.visibility import Timeline
from relforge.features.feature import ENTITY, LABELS, Feature

ROW = "_rf_row"
CONTEXT = "_rf_e"
"""The alias of the task row: its position, its entity's visible columns, and the three columns below."""
CUTOFF = f"{CONTEXT}._rf_cutoff"
AS_OF = f"{CONTEXT}._rf_as_of"
FOLD = f"{CONTEXT}._rf_fold"
LABEL_TABLE = "_rf_training_labels"


def parse(sql: str) -> exp.Query:
    return cast(exp.Query, parse_one(sql, dialect="duckdb"))


def render(node: exp.Expr) -> str:
    return node.sql(dialect="duckdb", copy=False, comments=False)


def verbatim(sql: str) -> exp.Expr:
    """A node that renders as `sql`, which saves parsing text that the compiler wrote itself."""
    return exp.Var(this=sql)


def find_table(timeline: Timeline, name: str) -> str | None:
    return next((table for table in timeline.tables if table.lower() == name.lower()), None)


def base_tables(query: exp.Expr) -> list[exp.Table]:
    """The references to stored tables, as opposed to CTEs."""
    return [table for table in query.find_all(exp.Table) if table.name and not _names_a_cte(table)]


def reads_labels(feature: Feature) -> bool:
    """Whether the query reads the table of training labels. A column or a text may have that name too."""
    return any(table.name == LABELS for table in base_tables(parse(feature.sql)))


def entity_columns(query: exp.Expr) -> list[exp.Column]:
    """The references to the entity row. A source that the query itself calls `entity` hides that row."""
    sources = query.find_all(exp.Table, exp.Subquery)
    if any(source.alias_or_name.lower() == ENTITY for source in sources):
        return []
    return [column for column in query.find_all(exp.Column) if column.table.lower() == ENTITY]


def apply_visibility(
    query: exp.Expr, timeline: Timeline, cutoff: str = CUTOFF, as_of: str = AS_OF, context: str | None = CONTEXT
) -> str:
    """The query as SQL for one task row, which `context` names; without one, as SQL for the database at `as_of`.

    This fails closed: stored tables live in schemas of their own, so a reference that was missed does not resolve.
    """
    query = query.copy()
    for column in entity_columns(query):
        column.set("table", exp.to_identifier(CONTEXT))
    for placeholder in list(query.find_all(exp.Placeholder)):
        placeholder.replace(verbatim({"cutoff": cutoff, "as_of": as_of}[placeholder.name.lower()]))
    for reference in base_tables(query):
        if table := find_table(timeline, reference.name):
            visible = timeline.snapshot(table, as_of, context)
        elif reference.name == LABELS:
            visible = f"SELECT * EXCLUDE (_rf_fold) FROM {LABEL_TABLE} WHERE {LABEL_TABLE}._rf_fold <> {FOLD}"
        else:
            continue
        if not reference.alias:
            reference.set("alias", exp.TableAlias(this=verbatim(quote(reference.name))))
        reference.set("this", verbatim(f"({visible})"))
    return render(query)


def _names_a_cte(table: exp.Table) -> bool:
    name = table.name.lower()
    child: exp.Expr = table
    while parent := child.parent:
        if isinstance(parent, exp.With):
            in_scope = parent.expressions[: child.index]
        else:
            clause = parent.args.get("with_")
            in_scope = clause.expressions if clause and clause is not child else []
        if any(cte.alias.lower() == name for cte in in_scope):
            return True
        child = parent
    return False
