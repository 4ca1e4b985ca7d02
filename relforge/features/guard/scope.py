"""What a name means at one place in a query."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from relforge.errors import QueryRefused, suggest
from relforge.features.feature import ENTITY
from relforge.features.guard.identifiers import Origin


@dataclass(frozen=True)
class Value:
    """What is known of an expression without running it."""

    origin: Origin | None = None
    """The column whose cells it passes on unchanged."""
    identifier: bool = False
    varies: bool = False
    """It can differ between the rows that one task row sees."""


Columns = list[tuple[str, Value]]
NULL = Value()
"""Stands for the literal, which may be mixed with anything. Compared by identity."""


def named(columns: Columns, name: str) -> list[Value]:
    return [value for other, value in columns if other.lower() == name.lower()]


@dataclass
class Scope:
    """One SELECT's names. The keys of `ctes` and `sources` are in lower case."""

    outer: "Scope | None" = None
    ctes: dict[str, Columns] = field(default_factory=dict)
    sources: dict[str, Columns] = field(default_factory=dict)
    star: Columns = field(default_factory=list)
    """What `*` and a name without a table can mean."""
    outputs: Columns = field(default_factory=list)

    def chain(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def source(self, alias: str) -> Columns:
        sources = {name: columns for scope in reversed([*self.chain()]) for name, columns in scope.sources.items()}
        if alias.lower() in sources:
            return sources[alias.lower()]
        if alias.lower() == ENTITY:
            raise QueryRefused(f"There is no {ENTITY} in an exploratory query. Select from its table instead.")
        raise QueryRefused(f"No table in FROM is called {alias!r}. {suggest(alias, sources) if sources else ''}")

    def resolve(self, column: exp.Column) -> Value:
        """Where a name can mean several things, the most restricted one counts."""
        name = column.name
        if column.table:
            known = self.source(column.table)
            found = named(known, name)
        else:
            known, found = [], []
            for scope in self.chain():
                known += scope.star + scope.outputs
                found += named(scope.star + scope.outputs, name)
                if named(scope.star, name):
                    break
        if not found:
            raise QueryRefused(self._unknown(column, [other for other, _ in known if other]))
        return max(found, key=lambda value: (value.identifier, value.origin is None))

    def _unknown(self, column: exp.Column, known: Sequence[str]) -> str:
        *_, root = self.chain()
        if not column.table and named(root.sources.get(ENTITY, []), column.name):
            advice = f"For the entity's own value, write {ENTITY}.{column.name}."
        elif not column.table and column.name.lower() in self.sources:
            advice = "That is a table; name one of its columns, as in unnest(...) AS t(item)."
        else:
            advice = suggest(column.name, known) if known else "Add the FROM that it comes from."
        return f"There is no column {column.name!r}{f' in {column.table}' if column.table else ''}. {advice}"
