"""The rules for aggregates and windows."""

from sqlglot import exp

from relforge.features.export.expressions import Inexpressible, Rewriter, constant, kind, rule
from relforge.features.shape import CAPPED

SPREADS: dict[type[exp.Expr], str] = {
    exp.Stddev: "STDDEV_SAMP",
    exp.StddevSamp: "STDDEV_SAMP",
    exp.StddevPop: "STDDEV_POP",
}
SPREADS |= {exp.Variance: "VAR_SAMP", exp.VariancePop: "VAR_POP", exp.Avg: "AVG"}


@rule(exp.Window)
def _window(w: Rewriter, node: exp.Window) -> str | None:
    is_unsigned = w.dialect.name == "mysql" and isinstance(node.this, exp.RowNumber | exp.Rank | exp.DenseRank)
    return w.cast(w.sql(node), "int") if is_unsigned else None


def _argument(node: exp.Expr) -> tuple[str, exp.Expr]:
    if not isinstance(node.this, exp.Distinct):
        return "", node.this
    if len(node.this.expressions) > 1:
        raise Inexpressible("it aggregates several distinct columns")
    return "DISTINCT ", node.this.expressions[0]


@rule(exp.Count)
def _count(w: Rewriter, node: exp.Count) -> str:
    distinct, value = _argument(node)
    return f"COUNT({distinct}{w.sql(value) if value else '*'})"


@rule(exp.Sum, *SPREADS)
def _statistic(w: Rewriter, node: exp.Func) -> str:
    distinct, value = _argument(node)
    if isinstance(node, exp.Sum):
        return f"SUM({distinct}{w.number(value)})"
    number = w.double(value)
    if isinstance(node, exp.Avg) and w.dialect.name == "postgres":  # which sums the squares for a mean too
        number = CAPPED.format(number)
    return f"{SPREADS[type(node)]}({distinct}{number})"


@rule(exp.Min, exp.Max, exp.LogicalAnd, exp.LogicalOr)
def _extreme_of_rows(w: Rewriter, node: exp.Func) -> str:
    function, value = "MIN" if isinstance(node, exp.Min | exp.LogicalAnd) else "MAX", _argument(node)[1]
    if node.expressions or (kind(value) == "bool" and isinstance(node.parent, exp.Window)):
        raise Inexpressible(f"it uses {function.lower()} for several values or over a window of booleans")
    return f"({function}({w.number(value)}) = 1)" if kind(value) == "bool" else f"{function}({w.ordered(value)})"


@rule(exp.Median, exp.PercentileCont)
def _median(w: Rewriter, node: exp.Func) -> str:
    return w.form("median", w.double(node.this), constant(node.expression) if node.expression else "0.5")


@rule(exp.RegrSlope)
def _slope(w: Rewriter, node: exp.Func) -> str:
    return w.form("slope", w.double(node.this), w.double(node.expression))
