"""Refuses what would depend on the order of rows in a file."""

from sqlglot import exp

from relforge.errors import QueryRefused
from relforge.features.guard.syntax import excerpt

_BY_POSITION = (
    *(exp.RowNumber, exp.Ntile, exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue),
    *(exp.First, exp.Last, exp.AnyValue, exp.ArrayAgg, exp.GroupConcat),
)
_WRAPPERS = (exp.IgnoreNulls, exp.RespectNulls, exp.Filter, exp.WithinGroup, exp.Window)


def check_order(query: exp.Expr) -> None:
    for node in query.walk():
        if isinstance(node, exp.Query) and _picks_rows(node) and not node.args.get("order"):
            raise QueryRefused("LIMIT, OFFSET and DISTINCT ON need an ORDER BY, or they depend on the order of a file.")
        if isinstance(node, exp.Window) and _counts_rows(node) and not _is_sorted(node):
            raise QueryRefused(f"{excerpt(node)} has a ROWS frame, which needs an ORDER BY in the window.")
        if _is_by_position(node) and not _has_order(node):
            raise QueryRefused(
                f"{excerpt(node)} depends on the order of a file. Add an ORDER BY, as in first(x ORDER BY t) or "
                "lag(x) OVER (ORDER BY t), or use min, max or arg_max."
            )
        if isinstance(node, exp.Array) and (rows := node.find(exp.Select)) and rows.parent is node:
            raise QueryRefused("ARRAY(SELECT ...) depends on the order of a file. Use list(x ORDER BY t).")


def _picks_rows(query: exp.Query) -> bool:
    distinct = query.args.get("distinct")
    one_each = isinstance(distinct, exp.Distinct) and distinct.args.get("on")
    picks = query.args.get("limit") or query.args.get("offset") or one_each
    return bool(picks) and not isinstance(query.parent, exp.Exists)


def _counts_rows(window: exp.Window) -> bool:
    frame = window.args.get("spec")
    if not frame or frame.text("kind").upper() != "ROWS":
        return False
    return not frame.text("start").upper() == frame.text("end").upper() == "UNBOUNDED"


def _is_by_position(node: exp.Expr) -> bool:
    return isinstance(node, _BY_POSITION) or (isinstance(node, exp.Anonymous) and node.name.lower() == "arbitrary")


def _has_order(node: exp.Expr) -> bool:
    """Whether a call is sorted within its brackets, by WITHIN GROUP or by its window."""
    if any(isinstance(child, exp.Order) for child in node.iter_expressions()):
        return True
    if not (isinstance(node.parent, _WRAPPERS) and node.arg_key == "this"):
        return False
    return _is_sorted(node.parent) if isinstance(node.parent, exp.Window) else _has_order(node.parent)


def _is_sorted(window: exp.Window) -> bool:
    select = window.parent_select
    named = {other.name.lower(): other for other in (select and select.args.get("windows")) or []}
    while not window.args.get("order"):
        if window.alias.lower() not in named:
            return False
        window = named.pop(window.alias.lower())
    return True
