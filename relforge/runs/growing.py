"""Find the features whose values move with the cutoff by construction, and so say nothing about drift."""

from sqlglot import exp

from relforge.features.edit import output_names
from relforge.features.feature import Feature
from relforge.features.rewrite import base_tables, parse


def growing_columns(feature: Feature, timed_tables: set[str]) -> set[str]:
    """Ages, the calendar, and aggregates over a whole history. `timed_tables` are in lower case."""
    query, names = parse(feature.sql), output_names(feature)
    reads_history = any(table.name.lower() in timed_tables for table in base_tables(query))
    if reads_history and query.find(exp.AggFunc) and not _is_bounded(query):
        return set(names)
    # An output may take its value from a subquery's column of any name.
    inner = [output for select in query.find_all(exp.Select) if select is not query for output in select.selects]
    from_cutoff = {output.output_name for output in inner if output.find(exp.Placeholder)}
    return {
        output.output_name
        for output in query.selects
        if output.find(exp.Placeholder) or from_cutoff & {column.name for column in output.find_all(exp.Column)}
    } & set(names)


def _is_bounded(query: exp.Query) -> bool:
    """Whether it reads only the latest rows, or a window that begins some time before the cutoff."""
    starts = [
        start
        for test in query.find_all(exp.GT, exp.GTE)
        for start in test.expression.find_all(exp.Sub)
        if start.this.find(exp.Placeholder)
    ]
    return bool(starts or query.find(exp.Limit))
