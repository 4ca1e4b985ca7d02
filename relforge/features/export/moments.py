"""Run a subquery that depends on the cutoff alone for every cutoff at once, without LATERAL."""

from sqlglot import exp

from relforge.database.visibility import Timeline
from relforge.features.export.expressions import Inexpressible
from relforge.features.rewrite import AS_OF, CONTEXT, CUTOFF, find_table, render, verbatim


def for_each_moment(query: exp.Query, timeline: Timeline, rows: str) -> str:
    """`query`, which is `SELECT * FROM (subquery)`, with `_rf_cutoff` and `_rf_as_of` for each moment of `rows`."""
    inner = query.args["from_"].this
    select = inner.this.copy() if isinstance(inner, exp.Subquery) and not inner.alias_column_names else None
    if query.args.get("with_") or not isinstance(select, exp.Select) or not _is_flat(select):
        raise Inexpressible("it has a subquery that must run once for each cutoff")
    joins = [exp.Join(this=select.args["from_"].this), *(select.args.get("joins") or [])]
    moments = [verbatim(CUTOFF), verbatim(AS_OF)]
    select.set("joins", joins)
    select.set("from_", exp.From(this=verbatim(f"(SELECT DISTINCT _rf_cutoff, _rf_as_of FROM {rows}) AS {CONTEXT}")))
    for join in joins:
        table, alias = str(find_table(timeline, join.this.name)), join.this.alias_or_name
        quoted, late = render(exp.to_identifier(alias, quoted=True)), {c.lower(): c for c in timeline.late(table)}
        for column in list(select.find_all(exp.Column)):
            if column.name.lower() in late and column.table.lower() in ("", alias.lower()):
                cell = verbatim(timeline.cell(table, late[column.name.lower()], quoted, AS_OF))
                column.replace(exp.alias_(cell, column.this) if column.parent is select else cell)
        join.set("this", verbatim(f"{timeline.view(table)} AS {quoted}"))
        visible = verbatim(timeline.row_test(table, quoted, AS_OF))
        join.set("on", exp.And(this=exp.paren(join.args["on"]), expression=visible) if join.args.get("on") else visible)
        join.set("kind", None)
    for placeholder in list(select.find_all(exp.Placeholder)):
        placeholder.replace(verbatim(f"{CONTEXT}._rf_{placeholder.name.lower()}"))
    for window in select.find_all(exp.Window):
        window.set("partition_by", [*(m.copy() for m in moments), *(window.args.get("partition_by") or [])])
    if group := select.args.get("group"):
        group.set("expressions", [*group.expressions, *(m.copy() for m in moments)])
    select.set("expressions", [*select.expressions, *moments])
    return render(select)


def _is_flat(select: exp.Select) -> bool:
    """Whether it reads stored tables by plain joins, and gives no row where it finds none."""
    clauses = {name for name, value in select.args.items() if value}
    joins = select.args.get("joins") or []
    totals = any(not isinstance(call.parent, exp.Window) for call in select.find_all(exp.AggFunc))
    return (
        {"from_"} <= clauses <= {"expressions", "from_", "joins", "where", "group", "having", "distinct"}
        and len(list(select.find_all(exp.Query))) == 1
        and not select.is_star
        and ("group" in clauses or not totals)
        and all(isinstance(source.this, exp.Table) for source in [select.args["from_"], *joins])
        and all(join.side in ("", "LEFT") and join.kind in ("", "INNER", "CROSS", "OUTER") for join in joins)
        and not any(join.method or join.args.get("using") for join in joins)
    )
