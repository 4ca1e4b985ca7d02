"""Names and declared keys of a SQL database's tables."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from relforge.database.schema import ForeignKey, Table
from relforge.database.sources.source import Source, fold


class Relation(NamedTuple):
    namespace: str | None
    name: str
    is_view: bool = False
    rows: int | None = None
    """An estimate, for the progress bar."""


@dataclass(frozen=True)
class Constraint:
    """A foreign key as the database declares it. An empty `key` means the parent's primary key."""

    columns: Sequence[str]
    namespace: str | None
    parent: str
    key: Sequence[str]


class Catalog(Source):
    """A source of tables in namespaces. A name that several use becomes `namespace_name`, but for the default's."""

    dialect = ""
    """The name of its SQL, where features can be computed in it."""

    def __init__(self, name: str, relations: Sequence[Relation], default: str | None) -> None:
        self.name, self.relations = name, dict[str, Relation]()
        uses = Counter(fold(relation.name) for relation in relations)
        taken = set()
        for relation in sorted(relations, key=lambda r: (r.namespace != default, r.namespace or "", r.name)):
            is_plain = relation.namespace == default or uses[fold(relation.name)] == 1
            table = relation.name if is_plain else f"{relation.namespace}_{relation.name}"
            while fold(table) in taken:
                table += "_"
            taken.add(fold(table))
            self.relations[table] = relation
        self.tables = [table for table, relation in self.relations.items() if not relation.is_view]
        self.views = [table for table, relation in self.relations.items() if relation.is_view]
        self.qualified = {table: f"{r.namespace}.{r.name}" for table, r in self.relations.items() if r.namespace}

    @abstractmethod
    def query(self, sql: str) -> Sequence[Sequence[Any]]:
        """Run Relforge's own SQL in the transaction that reads the tables."""

    def declare(
        self, keys: Mapping[str, Sequence[str]], constraints: Mapping[str, Sequence[Constraint]]
    ) -> tuple[dict[str, Table], list[str]]:
        """The result of `constraints`, from the primary and foreign keys of the chosen tables."""
        tables, notices = {table: Table(primary_key=list(key)) for table, key in keys.items()}, []
        chosen = {(self.relations[table].namespace, fold(self.relations[table].name)): table for table in keys}
        for child, declared in constraints.items():
            for link in declared:
                if (parent := chosen.get((link.namespace, fold(link.parent)))) is None:
                    continue
                key = tables[parent].primary_key
                columns = dict(zip(map(fold, link.key or key), link.columns, strict=False))
                if key and set(columns) == set(map(fold, key)):
                    found = ForeignKey(columns=[columns[fold(part)] for part in key], references=parent)
                elif link.key:
                    found = ForeignKey(columns=list(link.columns), references=parent, key=list(link.key))
                else:
                    notices.append(f"{child}.{'+'.join(link.columns)} references {parent}, which has no primary key.")
                    continue
                tables[child].foreign_keys += [found] * (found not in tables[child].foreign_keys)
        return tables, notices
