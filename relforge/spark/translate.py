"""What labels, profiles and checks use of DuckDB's SQL, beyond what a feature may."""

from sqlglot import exp
from sqlglot.optimizer.scope import traverse_scope
from sqlglot.transforms import eliminate_qualify, eliminate_semi_and_anti_joins

from relforge.features.export.expressions import Rewriter, rule
from relforge.features.export.translate import Translator

# Spark's exact quantiles hold every distinct value in one task. Its estimates are off by one rank in this many.
QUANTILE_ACCURACY = 10_000
FUNCTIONS = {
    # Not DuckDB's hash, but as arbitrary and as repeatable. It is never negative, and leaves room to add a seed.
    "hash": ("SHIFTRIGHTUNSIGNED(XXHASH64({all}), 2)", "BIGINT"),
    "strlen": ("OCTET_LENGTH({0})", "BIGINT"),
    "isfinite": ("(ABS({0}) < DOUBLE('Infinity'))", "BOOLEAN"),
}


class Native(exp.Expression, exp.Condition):
    """A template in Spark's SQL, and its operands."""

    arg_types = {"this": True, "expressions": False}  # noqa: RUF012


@rule(Native)
def _fill(w: Rewriter, node: Native) -> str:
    operands = [w.sql(operand) for operand in node.expressions]
    return str(node.this.format(*operands, all=", ".join(operands), rest=", ".join(operands[1:])))


class SparkTranslator(Translator):
    def _typed(self, query: exp.Query, stored: dict[str, tuple[str, str]]) -> exp.Query:
        root = exp.Paren(this=query)
        for node in reversed(list(query.dfs())):
            parent, key, index = node.parent, node.arg_key, node.index
            assert parent and key
            parent.set(key, _lowered(node), index)
        query = super()._typed(root.this.pop(), stored)
        _number_ctes(query)
        for node in reversed(list(query.dfs())):
            if isinstance(node, exp.Cast) and node.meta.get("types_a_template"):
                node.this.type = node.to
                node.replace(node.this)
            elif isinstance(node, exp.Intersect | exp.Except) and isinstance(node.parent, exp.Subquery):
                if {name for name, value in node.args.items() if value} == {"this", "expression", "distinct"}:
                    node.replace(_native(f"({{0}}) {node.key.upper()} ({{1}})", node.this, node.expression))
            elif isinstance(node, exp.Values):
                rows = [_native("({all})", *row.expressions) for row in node.expressions]
                node.replace(_native("(VALUES {rest}) AS {0}", node.args["alias"], *rows))
        return query


def _number_ctes(query: exp.Query) -> None:
    """sqlglot moves every CTE to the top for Spark, where two of one name would clash."""
    names = {id(cte.this): (cte, f"_rf_cte{i}") for i, cte in enumerate(query.find_all(exp.CTE))}
    for scope in traverse_scope(query) if names else ():
        for table in scope.tables:
            if source := scope.cte_sources.get(table.name):
                table.set("this", exp.to_identifier(names[id(source.expression)][1]))
    for cte, name in names.values():
        cte.args["alias"].set("this", exp.to_identifier(name))


def _lowered(node: exp.Expr) -> exp.Expr:
    match node:
        case exp.Select():
            return eliminate_qualify(eliminate_semi_and_anti_joins(node))
        case exp.CTE():
            node.set("materialized", None)
        case exp.Anonymous() if node.name.lower() in FUNCTIONS:
            template, kind = FUNCTIONS[node.name.lower()]
            if node.name.lower() == "hash" and isinstance(node.parent, exp.Sum):
                template = f"CAST({template} AS DECIMAL(28, 0))"  # a sum of BIGINTs would overflow
            return _native(template, *node.expressions, kind=kind)
        case exp.Cast() if node.to.is_type("decimal") and node.to.expressions:
            return _native(f"CAST({{0}} AS {node.to.sql('spark')})", node.this, kind="DOUBLE")
        case exp.EndsWith():
            return _native("ENDSWITH({all})", node.this, node.expression, kind="BOOLEAN")
        case exp.PercentileDisc() if isinstance(node.expression, exp.Array):
            template = f"PERCENTILE_APPROX({{0}}, ARRAY({{rest}}), {QUANTILE_ACCURACY})"
            return _native(template, node.this, *node.expression.expressions)
        case exp.Struct() if all(isinstance(field, exp.PropertyEQ) for field in node.expressions):
            fields = [part for f in node.expressions for part in (exp.Literal.string(f.name), f.expression)]
            return _native("NAMED_STRUCT({all})", *fields)
        case exp.ArrayAgg() if isinstance(node.this, Native):
            return _native("COLLECT_LIST({0})", node.this)
    return node


def _native(template: str, *operands: exp.Expr, kind: str | None = None) -> exp.Expr:
    """With `kind`, it is wrapped in a cast until sqlglot has typed the expressions around it."""
    node = Native(this=template, expressions=list(operands))
    if not kind:
        return node
    cast = exp.Cast(this=node, to=exp.DataType.build(kind))
    cast.meta["types_a_template"] = True
    return cast
