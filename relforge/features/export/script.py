"""The files of an export: one query for the columns, one for the bags, and the training labels that they read."""

from collections.abc import Iterable
from textwrap import wrap

import xxhash

from relforge.features.export.compiler import Compiled, Compiler
from relforge.features.export.dialects import MYSQL
from relforge.features.export.expressions import Inexpressible
from relforge.features.export.statement import Statements, comment
from relforge.features.feature import Feature
from relforge.features.rewrite import parse

LABELS_FILE, VALUES_FILE, BAGS_FILE = "labels.sql", "features.sql", "bags.sql"
_LEFT_TO_THE_USER = {
    "normalized": "had accents in two characters, or \\N for NULL",
    "numbers": "held numbers or booleans as text",
    "respelled": "had keys that were blank, or differed from the parent's in letter case or padding",
    "repeated": "had rows that were loaded more than once",
}


class Script:
    """The features that the compiler's dialect can express. `left_out` says, by column, why the others are missing."""

    def __init__(self, compiler: Compiler, features: Iterable[Feature]) -> None:
        self.compiler, self.dialect = compiler, compiler.dialect
        self.values: list[Compiled] = []
        self.bags: list[Compiled] = []
        self.left_out: dict[str, str] = {}
        for feature in features:
            same_kind = self.bags if feature.kind == "bag" else self.values
            try:
                same_kind.append(compiler.compile(feature, f"f{len(same_kind) + 1}"))
            except Inexpressible as reason:
                names = [feature.name] if feature.kind == "bag" else parse(feature.sql).named_selects
                self.left_out |= dict.fromkeys([feature.name] if "*" in names else names, str(reason))

    @property
    def reads_labels(self) -> bool:
        return self.compiler.has_labels

    @property
    def uncleaned(self) -> list[str]:
        """What was cleaned when the model was trained, and this SQL would read as it is stored."""
        timeline, faults = self.compiler.timeline, dict(_LEFT_TO_THE_USER)
        if self.dialect is MYSQL:  # where a cast makes 0 of text that is no number
            faults["cast"] = faults["numbers"]
        return [
            f"{name}.{column} {fault}"
            for name, table in timeline.schema.tables.items()
            for cleaning, columns in table.cleaned.items()
            for column in columns
            if (fault := faults.get(cleaning)) and column in timeline.engine.types[name]
        ]

    @property
    def labels_name(self) -> str:
        """It follows from the labels, so that the table of one run never stands in for another's."""
        content = repr(self.compiler.label_rows()) if self.reads_labels else ""
        return f"relforge_labels_{xxhash.xxh32_hexdigest(content.encode())}"

    def files(self, rows: str, namespace: str | None = None) -> dict[str, str]:
        """In the order in which to run them. `rows` names the table of task rows, and `namespace` holds the others."""
        dialect, labels, files = self.dialect, self.labels_name, {}
        prefix = f"{dialect.path(namespace)}." if namespace else ""
        statements = Statements(self.compiler, dialect.path(rows), labels, lambda name: prefix + dialect.quote(name))
        if self.reads_labels:
            said = paragraphs(
                f"{labels}: the training labels that some features read. Run this before the queries.",
                "They are the labels of real entities, so guard the table as you guard the database.",
            )
            files[LABELS_FILE] = said + "".join(f"{statement};\n" for statement in statements.create_labels())
        for name, (said, select) in self.queries(statements, rows).items():
            files[name] = f"{said}{dialect.prefix}{select};\n"
        return files

    def queries(self, statements: Statements, rows: str) -> dict[str, tuple[str, str]]:
        """By file: the opening comment and the SELECT."""
        timed = self.compiler.timeline.visibility.timed
        said = [
            f"Relforge's features of {self.compiler.timeline.visibility.entity}, for {self.dialect.title}.",
            f"Input: the table {rows}, with the columns {', '.join(self.compiler.given)}."
            + " Cutoffs are in UTC. Each row sees only what was known at its cutoff." * timed
            + " Give MySQL the time_zone '+00:00'." * (timed and self.dialect is MYSQL),
            f"It also reads the training labels, from {self.labels_name}." * self.reads_labels,
        ]
        missing = "".join(comment(f"LEFT OUT: {name}, as {reason}.") for name, reason in self.left_out.items())
        missing += "".join(comment(f"CLEAN FIRST, or results differ: {fault}.") for fault in self.uncleaned)
        output = "Output: one row for each distinct input row, in any order."
        found = {VALUES_FILE: (paragraphs(*said, output) + missing, statements.values(self.values))}
        if self.bags:
            output = "Output: the bags, with one row for each input row, feature and item. An absent item counts as 0."
            found[BAGS_FILE] = (paragraphs(*said, output) + missing, statements.bags(self.bags))
        return found


def paragraphs(*texts: str) -> str:
    return "".join(comment(line) for text in texts for line in wrap(text, 116))
