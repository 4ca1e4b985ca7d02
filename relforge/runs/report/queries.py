"""What a kept query reads, and the SQL of each of its columns."""

from sqlglot import exp

from relforge.database.schema import Relationship
from relforge.database.sources.source import find
from relforge.features.edit import pretty
from relforge.features.feature import ENTITY, Feature
from relforge.features.rewrite import base_tables, parse, verbatim
from relforge.runs.records import Manifest

_OUTPUT = "_rf_output"


class Reading:
    """Parses the query once, however many columns it has."""

    def __init__(self, feature: Feature, manifest: Manifest) -> None:
        self.feature, query, entity = feature, parse(feature.sql), manifest.visibility.entity
        aliases = {t.alias_or_name.lower(): name for t in base_tables(query) if (name := find(t.name, manifest.types))}
        self.tables = set(aliases.values()) or {entity}
        self.links = _links(query, {ENTITY: entity} | aliases, manifest.database.relationships)
        self._outputs = {output.output_name: output for output in query.selects}
        self.columns = [feature.name] if feature.kind == "bag" else list(self._outputs)
        # The outputs of a library query stand alone. In one that someone wrote, they may refer to each other.
        if feature.origin == "library" and feature.kind == "values":
            query.set("expressions", [verbatim(_OUTPUT)])
        self._frame = pretty(query, width=64)

    def sql(self, column: str) -> str:
        if _OUTPUT not in self._frame:
            return self._frame
        output = self._outputs[column].unalias().sql(dialect="duckdb", copy=False, comments=False)
        return self._frame.replace(_OUTPUT, output, 1)


def _links(query: exp.Query, aliases: dict[str, str], links: list[Relationship]) -> set[Relationship]:
    """The foreign keys that the query joins along, to their parent or to other rows with the same parent."""
    joined = set()
    for test in query.find_all(exp.EQ):
        sides = [side for side in (test.left, test.right) if isinstance(side, exp.Column)]
        if len(sides) == 2:
            joined |= {(aliases.get(side.table.lower()), side.name.lower()) for side in sides}
    return {link for link in links if all((link.child, column.lower()) in joined for column in link.columns)}
