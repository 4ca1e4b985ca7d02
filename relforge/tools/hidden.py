"""Columns of which a model is sent nothing: the schema's `ignore`, a task's `hide` and the chat's /ignore."""

import re

from relforge.database.visibility import Timeline
from relforge.tasks import expressions, query

Column = tuple[str, str]


def ignored_columns(timeline: Timeline) -> list[Column]:
    return [(table, column) for table, spec in timeline.schema.tables.items() for column in spec.ignore]


def hidden_columns(timeline: Timeline) -> list[Column]:
    hidden = [(table, column) for table, columns in timeline.visibility.hidden.items() for column in columns]
    return ignored_columns(timeline) + hidden


def hidden_column_in(text: str, timeline: Timeline) -> str | None:
    return _named_in(text, hidden_columns(timeline), timeline)


def predicts_one_of(columns: list[Column], target: str | None, timeline: Timeline) -> bool:
    """Whether a task's labels are the very cells of one of these columns."""
    is_column = bool(target) and isinstance(query.parse(str(target)), expressions.Column)
    return is_column and bool(_named_in(columns_read(target), columns, timeline))


def columns_read(*texts: str | None) -> str:
    """The names of the columns in these parts of a predictive query."""
    parts: list[expressions.Expression | None] = [query.parse(text) for text in texts if text]
    for part in list(parts):
        for aggregate in expressions.aggregates(part):
            parts += [aggregate.value, aggregate.filter]
    return ", ".join(str(column) for part in parts for column in expressions.columns(part))


def _named_in(text: str, columns: list[Column], timeline: Timeline) -> str | None:
    """One of `columns` that a query or a sentence names. Errs towards yes: only another table before a name clears it.

    Case, quotes and the spacing of names are ignored, as they are in a predictive query.
    """
    plain = re.sub(r'["`]', "", text.casefold())
    for table, column in columns:
        elsewhere = [other for other in timeline.tables if other != table and column in timeline.columns(other)]
        rest = plain
        for other in elsewhere:
            rest = re.sub(rf"(?<!\w){_spellings(other)}\.{_spellings(column)}(?!\w)", " ", rest)
        if re.search(rf"(?<!\w){_spellings(column)}(?!\w)", rest):
            return f"{table}.{column}"
    return None


def _spellings(name: str) -> str:
    gap = r"[\s_-]*"
    letters = re.sub(r'[\s_"`-]', "", name.casefold()) or name
    return "_*" + gap.join(map(re.escape, letters)) + "_*"
