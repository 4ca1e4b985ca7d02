"""The tables that one SELECT reads. A table that is joined to itself occurs twice, under two aliases."""

from collections.abc import Iterator, Mapping

from sqlglot import exp

from relforge.database.profile import ColumnProfile, TableProfile
from relforge.database.sql import quote
from relforge.database.visibility import Timeline
from relforge.errors import QueryRefused
from relforge.features.rewrite import find_table
from relforge.features.scope import conjuncts

LOOKUP_ROWS = 50
Place = tuple[str, str]
"""An alias, and a column of its table."""


class Occurrences:
    """`tables` has each table by its alias, and `conditions` the terms of WHERE and of every ON."""

    def __init__(self, query: exp.Select, timeline: Timeline, profiles: Mapping[str, TableProfile]) -> None:
        self._query, self._timeline, self._profiles = query, timeline, profiles
        self.tables: dict[str, str] = {}
        for source in [query.args["from_"].this, *(join.this for join in query.find_all(exp.Join))]:
            if (alias := source.alias_or_name.lower()) in self.tables:
                raise QueryRefused(f"Give each occurrence of {source.name} an alias of its own.")
            self.tables[alias] = str(find_table(timeline, source.name))
        clauses = [join.args.get("on") for join in query.find_all(exp.Join)]
        clauses += [where.this for where in query.find_all(exp.Where)]
        self.conditions = [term for clause in clauses if clause for term in conjuncts(clause)]
        self.has_outer_join = any(join.side for join in query.find_all(exp.Join))

    def places(self, node: exp.Expr) -> set[Place]:
        """The stored columns that an expression reads. The name of one of the query's outputs is none."""
        outputs = {output.alias.lower() for output in self._query.selects}
        found = set()
        for column in node.find_all(exp.Column):
            matches = self._named(column.name, column.table)
            if len(matches) != 1 and (matches or column.table or column.name.lower() not in outputs):
                raise QueryRefused(f"Write {column.name!r} as table.column, with a column of that table.")
            found.update(matches)
        return found

    def aliases(self, node: exp.Expr) -> list[str]:
        return sorted({alias for alias, _ in self.places(node)})

    def profile(self, place: Place) -> ColumnProfile:
        return self._profiles[self.tables[place[0]]].columns[place[1]]

    def count(self, alias: str, where: str = "") -> str:
        """SQL for the number of a table's different rows, which a join may have repeated."""
        columns = self._timeline.columns(self.tables[alias])
        key = self._timeline.schema.tables[self.tables[alias]].primary_key
        cells = [f"{quote(alias)}.{quote(name)}" for name in (key if key and set(key) <= set(columns) else columns)]
        tests = [where] if where else []
        if self.has_outer_join:  # its padding is no row
            tests.append(" OR ".join(f"{cell} IS NOT NULL" for cell in cells))
        count = f"count(DISTINCT row({', '.join(cells)}))"
        return f"{count} FILTER (WHERE ({') AND ('.join(tests)}))" if tests else count

    def only_classifies(self, alias: str) -> bool:
        """Whether a table is joined by a foreign key, and does no more than a category in the referring table would.

        A lookup table may be asked about one category. With two columns, one could pick a row and the other read it.
        """
        table = self.tables[alias]
        for pairs in self._references_to(alias):
            asked = self._read_apart_from(pairs)
            own = {place for place in asked if place[0] == alias}
            if not own or self.is_list_of_names(alias):
                return True
            picked = {key for reference, key in pairs if reference in asked}
            if self._is_lookup(table) and len(own | picked) == 1 and self._is_category(own.pop()):
                return True
        return False

    def is_list_of_names(self, alias: str) -> bool:
        """Whether a table is a lookup of nothing but a key and a name for it."""
        table = self.tables[alias]
        key, profile = self._timeline.schema.tables[table].primary_key, self._profiles[table]
        others = [column for column in profile.columns.values() if column.name not in key]
        is_name = len(others) == 1 and others[0].sql_type == "VARCHAR" and others[0].distinct == profile.rows
        return is_name and self._is_lookup(table)

    def _is_lookup(self, table: str) -> bool:
        is_subject = table == self._timeline.visibility.entity or self._timeline.schema.tables[table].time
        return self._profiles[table].rows <= LOOKUP_ROWS and not is_subject

    def _is_category(self, place: Place) -> bool:
        spec = self._timeline.schema.tables[self.tables[place[0]]]
        keys = {*spec.primary_key, *(column for link in spec.foreign_keys for column in link.columns)}
        return place[1] in keys or self.profile(place).sql_type in ("VARCHAR", "BOOLEAN")

    def _references_to(self, alias: str) -> Iterator[list[tuple[Place, Place]]]:
        """For each foreign key by which the query joins this table: its columns, each with the key that it equals."""
        equalities = [self.places(term) for term in self.conditions if _equates_columns(term)] + self._using()
        for link in self._timeline.relationships:
            if link.parent != self.tables[alias] or link.parent == link.child:
                continue
            for child in (other for other, table in self.tables.items() if table == link.child):
                pairs = [((child, column), (alias, key)) for column, key in zip(link.columns, link.key, strict=True)]
                if all(set(pair) in equalities for pair in pairs):
                    yield pairs

    def _read_apart_from(self, pairs: list[tuple[Place, Place]]) -> set[Place]:
        """Every column that the query reads, other than to equate these pairs."""
        joined = [set(pair) for pair in pairs]
        read = [places for places in self._using() if places not in joined]
        read += [self.places(t) for t in self.conditions if not (_equates_columns(t) and self.places(t) in joined)]
        for column in self._query.find_all(exp.Column):
            if not column.find_ancestor(exp.Where, exp.Join):
                read.append(set(self._named(column.name, column.table)))
        return set().union(*read)

    def _using(self) -> list[set[Place]]:
        """The pairs of columns that USING equates."""
        order, pairs = list(self.tables), []
        for join in self._query.find_all(exp.Join):
            alias = join.this.alias_or_name.lower()
            for name in join.args.get("using") or ():
                earlier = [place for place in self._named(name.name) if order.index(place[0]) < order.index(alias)]
                pairs += [{place, *self._named(name.name, alias)} for place in earlier]
        return pairs

    def _named(self, column: str, qualifier: str = "") -> list[Place]:
        return [
            (alias, name)
            for alias, table in self.tables.items()
            for name in self._profiles[table].columns
            if name.lower() == column.lower() and qualifier.lower() in ("", alias)
        ]


def compares_columns(term: exp.Expr) -> bool:
    is_comparison = isinstance(term, exp.Predicate) and isinstance(term, exp.Binary)
    return is_comparison and isinstance(term.this, exp.Column) and isinstance(term.expression, exp.Column)


def _equates_columns(term: exp.Expr) -> bool:
    return isinstance(term, exp.EQ) and compares_columns(term)
