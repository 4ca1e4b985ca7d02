"""Changes to a stored query that keep its values."""

from typing import Any

from sqlglot import exp

from relforge.features.feature import Feature
from relforge.features.rewrite import parse, render


def narrow(feature: Feature, names: dict[str, str]) -> Feature:
    """The feature with only the columns in `names`, renamed as that says."""
    described: dict[str, Any] = {
        "meanings": {new: feature.meanings[old] for old, new in names.items() if old in feature.meanings},
        "subjects": {new: feature.subjects[old] for old, new in names.items() if old in feature.subjects},
    }
    if feature.kind == "bag":
        (name,) = names.values()  # the same query may have been computed under another name
        return Feature.model_validate(feature.model_dump() | described | {"name": name})
    query = parse(feature.sql)
    if feature.origin == "library":
        query.set(
            "expressions",
            [_named(output.unalias(), names[output.alias]) for output in query.selects if output.alias in names],
        )
        _drop_unread(query)
    elif list(names.items()) != [(output.output_name, output.output_name) for output in query.selects]:
        # Other clauses of a query that someone else wrote may refer to its outputs, so it stays whole.
        outputs = [_named(exp.column(old, "feature", quoted=True), new) for old, new in names.items()]
        query = exp.select(*outputs).from_(query.subquery("feature"))
    return Feature.model_validate(feature.model_dump() | described | {"sql": render(query)})


def output_names(feature: Feature) -> list[str]:
    if feature.kind == "bag":
        return [feature.name]
    return list(feature.meanings) if feature.origin == "library" else parse(feature.sql).named_selects


def pretty(sql: str | exp.Query, width: int = 110) -> str:
    query = parse(sql) if isinstance(sql, str) else sql
    return query.sql(dialect="duckdb", pretty=True, comments=False, max_text_width=width)


def _named(value: exp.Expr, name: str) -> exp.Expr:
    return exp.alias_(value, exp.to_identifier(name, quoted=not name.isascii() or "_" not in name or name[0].isdigit()))


def _drop_unread(query: exp.Query) -> None:
    source = query.args["from_"].this if query.args.get("from_") else None
    if isinstance(source, exp.Subquery):
        read = {column.name for column in query.find_all(exp.Column) if column.table == source.alias}
        source.this.set("expressions", [output for output in source.this.selects if output.alias in read])
