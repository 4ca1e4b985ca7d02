"""Put compiled features together into statements that a person can read and an engine can run."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count

from relforge.features.export.compiler import GIVEN, TASK_ROWS, Compiled, Compiler
from relforge.features.export.dialects import MYSQL, POSTGRES, SPARK
from relforge.features.export.translate import portable_name, relation_name
from relforge.features.feature import Feature
from relforge.features.rewrite import LABEL_TABLE, ROW
from relforge.tasks.examples import CUTOFF

ROWS_AN_INSERT = 1000
# A LIMIT makes MariaDB store a subquery and index it, where converted text keys could use no index of the table's.
STORE = "\nLIMIT 18446744073709551615"


class Statements:
    """`rows` and `labels` are the SQL for the tables of task rows and training labels, and `table` gives the others.

    `columns` has the database's name for a (table, column) that it spells differently.
    """

    def __init__(
        self,
        compiler: Compiler,
        rows: str,
        labels: str,
        table: Callable[[str], str],
        columns: Mapping[tuple[str, str], str] | None = None,
    ) -> None:
        self.compiler, self.dialect, self.timeline = compiler, compiler.dialect, compiler.timeline
        self._rows, self._labels, self._table, self._columns = rows, labels, table, columns or {}

    def values(self, features: Sequence[Compiled]) -> str:
        """A SELECT of each task row's key and cutoff, and every column of the features."""
        return self.with_tables(self.select_values(features), features)

    def bags(self, features: Sequence[Compiled]) -> str:
        """A SELECT of key, cutoff, `feature`, `item` and `amount`."""
        return self.with_tables("\nUNION ALL\n".join(map(self.select_bag, features)), features)

    def select_values(self, features: Sequence[Compiled]) -> str:
        joins, most, numbers = [f for f in features if f.select], self.dialect.joins_at_once, count(1)
        while len(joins) > most:
            joins = [self._part(joins[start : start + most], next(numbers)) for start in range(0, len(joins), most)]
        joined = {name: sql for part in joins for name, sql in part.outputs.items()}
        columns = [
            replace(f, outputs={name: joined.get(name, sql) for name, sql in f.outputs.items()}) for f in features
        ]
        return self._select(self._shown, columns, joins)

    def _part(self, features: Sequence[Compiled], number: int) -> Compiled:
        """Several features as one to join."""
        ids = [f"task_row.{self._name(name)}" for name in self.compiler.identity]
        # Spark holds a page of memory for each sort in a stage, and runs out of them unless a shuffle ends the stage.
        select = self._select(ids, features, features, " /*+ REPARTITION */" * (self.dialect is SPARK))
        outputs = {name: f"part{number}.{self._name(name)}" for feature in features for name in feature.outputs}
        whole = Feature(name=f"Part {number}", sql="")
        return Compiled(whole, f"part{number}", outputs, frozenset(), select, frozenset())

    def select_bag(self, bag: Compiled) -> str:
        item, amount = bag.outputs.values()
        columns = {"feature": self.dialect.text(bag.feature.name), "item": item, "amount": amount}
        listed = "  " + ",\n  ".join(
            [*self._shown, *(f"{sql} AS {self.compiler.free(name)}" for name, sql in columns.items())]
        )
        return f"SELECT\n{listed}\nFROM {TASK_ROWS} AS task_row{self._join(bag, 'JOIN')}\nWHERE {item} IS NOT NULL"

    def with_tables(self, select: str, features: Iterable[Compiled]) -> str:
        parts = []
        for name, (said, sql) in self.relations(features).items():
            # PostgreSQL would store a subquery that is read twice, and so lose the table's indexes.
            inline = "NOT MATERIALIZED " * (self.dialect is POSTGRES and name not in (GIVEN, TASK_ROWS))
            parts.append(f"{comment(said)}{self._name(name)} AS {inline}(\n{_nested(sql)}\n)")
        return "WITH\n" + ",\n".join(parts) + f"\n{select}"

    def relations(self, features: Iterable[Compiled]) -> dict[str, tuple[str, str]]:
        """By name, a description and the SELECT of everything that the features read. None needs a later one."""
        translator, timeline = self.compiler.translator, self.timeline
        rows = translator.tree(self.compiler.task_rows)
        reads = rows.meta["reads"].union(*(feature.reads for feature in features))
        dated = {t: translator.tree(timeline.definition(t)) for space, t in sorted(reads) if space == "timeline"}
        stored = sorted({table for query in dated.values() for _, table in query.meta["reads"]})
        given = self._read(self.compiler.given, self._rows, timeline.entity_key, {}, ROW not in self.compiler.given)
        found = {GIVEN: ("The rows to compute", given)}
        if ("", LABEL_TABLE) in reads:
            types = self.compiler.describe("", LABEL_TABLE)
            kinds = dict(zip(types, self.compiler.label_types.values(), strict=True))
            labels = self._read(kinds, self._labels, timeline.entity_key, {"_rf_fold": self.compiler.free("fold")})
            found[LABEL_TABLE] = ("The training labels. A row sees only those of the other folds", labels)
        for table in stored:
            spec = timeline.schema.tables[table]
            keys = [*spec.primary_key, *(column for link in spec.foreign_keys for column in link.columns)]
            types = timeline.engine.types[table]
            held = spec.values_of or table
            spelled = {c: self._columns.get((held, c), c) for c in types}
            exact = {*keys, *(c for link in timeline.schema.relationships if link.parent == table for c in link.key)}
            texts = [c for c in types if types[c] == "VARCHAR" and c not in exact and timeline.schema.clean]
            sql = self._read(types, self._table(held), keys, spelled, distinct=bool(spec.values_of), trimmed=texts)
            found[relation_name("raw", table)] = (f"{table}, in the types that it had in training", sql)
        for table, query in dated.items():
            said = (
                "_rf_visible is the first cutoff that may see a row" if timeline.is_timed(table) else "it has no time"
            )
            found[relation_name("timeline", table)] = (f"{table}: {said}", translator.render(query))
        said = "Each row with its cutoff, the moment _rf_as_of of its snapshot, and what it may see of its entity"
        return found | {TASK_ROWS: (said, translator.render(rows) + STORE * (self.dialect is MYSQL))}

    def create_labels(self) -> list[str]:
        """The statements that make the table of training labels, however often they are run."""
        types, rows = self.compiler.label_types, self.compiler.label_rows()
        if self.dialect is SPARK:  # where a table would need a warehouse
            names = ", ".join(map(self.dialect.quote, types))
            return [f"CREATE OR REPLACE TEMPORARY VIEW {self._labels} ({names}) AS {self.dialect.values(rows)}"]
        columns = ", ".join(
            f"{self.dialect.quote(name)} {self.dialect.stored_type(kind)}" for name, kind in types.items()
        )
        parts = [rows[start : start + ROWS_AN_INSERT] for start in range(0, len(rows), ROWS_AN_INSERT)]
        return [
            f"DROP TABLE IF EXISTS {self._labels}",
            f"CREATE TABLE {self._labels} ({columns})",
            *(f"INSERT INTO {self._labels} {self.dialect.values(part)}" for part in parts),
            *[f"ANALYZE {self._labels}"] * (self.dialect is POSTGRES),
        ]

    @property
    def _shown(self) -> list[str]:
        """The columns that say which task row a result belongs to."""
        names = [(name, CUTOFF if name == "_rf_cutoff" else name) for name in self.compiler.identity]
        return [f"task_row.{self._name(name)} AS {self.dialect.quote(shown)}" for name, shown in names]

    def _name(self, name: str) -> str:
        name = name if self.dialect.name == "duckdb" and not name.startswith("_rf_") else portable_name(name)
        return name if re.fullmatch(r"_rf_[a-z0-9_]+", name) else self.dialect.quote(name)

    def _read(
        self,
        types: dict[str, str],
        table: str,
        keys: Sequence[str],
        spelled: Mapping[str, str],
        distinct: bool = False,
        trimmed: Sequence[str] = (),
    ) -> str:
        dialect, columns = self.dialect, []
        for name, kind in types.items():
            form = (name in keys and dialect.read_key.get(kind)) or dialect.read[kind]
            if name in trimmed:
                form = dialect.trimmed.format(form)
            columns.append(f"{form.format(dialect.quote(spelled.get(name, name)))} AS {self._name(name)}")
        store = dialect is MYSQL and any(types.get(name) == "VARCHAR" for name in keys)
        return f"SELECT{' DISTINCT' * distinct}\n  " + ",\n  ".join(columns) + f"\nFROM {table}" + STORE * store

    def _select(
        self, identity: list[str], features: Sequence[Compiled], joined: Sequence[Compiled], hint: str = ""
    ) -> str:
        columns = [f"  {column}" for column in identity]
        for compiled in features:
            for name, sql in compiled.outputs.items():
                columns.append(f"{comment(compiled.feature.meanings.get(name, ''), '  ')}  {sql} AS {self._name(name)}")
        joins = "".join(self._join(feature, "LEFT JOIN") for feature in joined)
        return f"SELECT{hint}\n" + ",\n".join(columns) + f"\nFROM {TASK_ROWS} AS task_row{joins}"

    def _join(self, compiled: Compiled, join: str) -> str:
        if not compiled.select:
            return ""
        on = " AND ".join(f"{compiled.alias}.{n} = task_row.{n}" for n in map(self._name, self.compiler.identity))
        # Merged into the outer join, a subquery of plain columns would bring all of its tables along.
        select = compiled.select + STORE * (self.dialect is MYSQL and not compiled.select.endswith(STORE))
        said = comment(compiled.feature.reason or compiled.feature.name)
        return f"\n{said}{join} (\n{_nested(select)}\n) AS {compiled.alias} ON {on}"


def comment(text: str, margin: str = "") -> str:
    """One line, without the characters that a client might act on even there."""
    words = "".join(c if c.isprintable() and c not in "\\;${}" else " " for c in text).split()
    return f"{margin}-- {' '.join(words)}\n" if words else ""


def _nested(sql: str) -> str:
    """Indented, except where a line goes on with a name or a text that holds a line break."""
    pieces = re.split(r"""(--[^\n]*|'(?:[^']|'')*'|"[^"]*"|`[^`]*`)""", sql)
    return "  " + "".join(piece if i % 2 else piece.replace("\n", "\n  ") for i, piece in enumerate(pieces))
