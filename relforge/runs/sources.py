"""The stored columns from which each of a run's kept columns is computed."""

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.pushdown_projections import pushdown_projections
from sqlglot.optimizer.qualify import qualify

from relforge.features.edit import narrow, output_names
from relforge.features.feature import Feature
from relforge.features.rewrite import base_tables, parse, render
from relforge.runs.needs import read_by
from relforge.runs.records import Manifest


def column_sources(feature: Feature, manifest: Manifest) -> dict[str, set[str]]:
    """For each output: every `table.column` that it reads, and `table.*` for every table whose rows matter to it."""
    return {column: _sources(_alone(feature, column, manifest), manifest) for column in output_names(feature)}


def _alone(feature: Feature, column: str, manifest: Manifest) -> Feature:
    """The query without what only its other outputs read."""
    feature = narrow(feature, {column: column})
    query = parse(feature.sql)
    if feature.origin == "library":
        for order in query.find_all(exp.Order):
            order.set("expressions", order.expressions[:1])  # the rest only break ties
    else:
        try:
            named = qualify(query, dialect="duckdb", schema=dict(manifest.types), validate_qualify_columns=False)
            query = pushdown_projections(named)
        except SqlglotError:
            return feature  # then all that the query reads counts
    return feature.model_copy(update={"sql": render(query)})


def _sources(feature: Feature, manifest: Manifest) -> set[str]:
    read, entity = read_by(feature, manifest), manifest.visibility.entity
    if entity in read and entity.lower() not in {table.name.lower() for table in base_tables(parse(feature.sql))}:
        # Nearly every query names its row's key, which says nothing about the row.
        read[entity] -= set(manifest.database.tables[entity].primary_key)
        if not read[entity]:
            del read[entity]
    return {f"{table}.{column}" for table, columns in read.items() for column in (*columns, "*")}
