"""One feature of every kind that the library proposes, found by asking the library."""

import ast
import inspect
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from sqlglot import exp

from relforge.budget import Budget
from relforge.database.engine import Engine
from relforge.database.visibility import Timeline
from relforge.features.compute import Computer, require
from relforge.features.edit import narrow
from relforge.features.feature import Feature
from relforge.features.library import drafting
from relforge.features.library.library import Payoff
from relforge.features.library.simple import activities
from relforge.features.rewrite import parse
from relforge.features.values import varies
from relforge.settings import Settings
from relforge.tasks.prepare import prepare
from relforge.tools.workbench import Workbench

LIBRARY = Path(drafting.__file__).parent
ROWS = 40
PLAIN = (exp.Alias, exp.Paren, exp.Identifier, exp.Column, exp.Literal, exp.Star, exp.Where, exp.Var)


@dataclass
class Case:
    """Features of one task, with the values that Relforge computes for some rows."""

    timeline: Timeline
    rows: pd.DataFrame
    labels: pd.DataFrame | None
    features: list[Feature]

    def __post_init__(self):
        with Computer(self.timeline, self.rows, self.labels) as computer:
            self.expected = require(self.features, computer.compute(self.features))


def families():
    """The library's functions that write a feature."""
    trees = [ast.parse(file.read_text()) for file in LIBRARY.glob("*.py")]
    functions = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    return {f.name for f in functions if any(isinstance(n, ast.Name) and n.id == "draft" for n in ast.walk(f))}


class Kinds:
    """Columns are of one kind if one family wrote them from the same functions, operators and types of column."""

    def __init__(self):
        self.seen, self.families, self._family, self._count = set(), set(), {}, 0

    def case(self, database, task):
        """The kinds that this task adds to the earlier ones."""
        engine = Engine(database)
        examples = prepare(engine, task, 0)
        timeline = Timeline(engine, examples.visibility)
        with closing(Workbench(timeline, examples, Settings(), Budget(None))) as bench, self._watching():
            proposed = {feature.id: feature for feature in _proposals(bench.library)}
        study, chosen = bench.study, []
        labels = bench.training_labels(study.rows.iloc[study.training], study.labels[study.training])
        rows = examples.rows.sample(ROWS, random_state=0).reset_index(drop=True)
        with Computer(timeline, rows, labels) as computer:
            for feature in proposed.values():
                if any(kinds - self.seen for kinds in self._kinds(feature, timeline).values()):
                    chosen += self._narrowed(feature, timeline, require([feature], computer.compute([feature])))
        return Case(timeline, rows, labels, chosen)

    def _narrowed(self, feature, timeline, values):
        """A constant column would agree too easily, so its kind waits for another."""
        names = {}
        for column, kinds in self._kinds(feature, timeline).items():
            if kinds - self.seen and varies(values[column]):
                self.seen |= kinds
                self.families.add(self._family.get(feature.id))
                self._count += 1
                names[column] = f"c{self._count}_{column}"[:25]
        return [narrow(feature, names)] if names else []

    def _kinds(self, feature, timeline):
        query, family = parse(feature.sql), self._family.get(feature.id)
        types = {name: kind for table in timeline.tables for name, kind in timeline.columns(table).items()}

        def parts(*trees):
            nodes = [node for tree in trees for node in tree.walk()]
            return frozenset(node.key for node in nodes if not isinstance(node, PLAIN))

        def typed(tree):
            return {(column.parent.key, types.get(column.name)) for column in tree.find_all(exp.Column)}

        body = parts(*(clause for clause in query.iter_expressions() if clause.arg_key != "expressions"))
        common = {(timeline.visibility.own_time, body - {"join", "and"})}
        if feature.kind == "bag":
            return {feature.name: {*common, (family, parts(query) - {"join", "and"}), *typed(query.selects[0])}}
        return {column.alias: {*common, (family, parts(column)), *typed(column)} for column in query.selects}

    @contextmanager
    def _watching(self):
        def made(**fields):
            feature = Feature(**fields)
            self._family[feature.id] = inspect.currentframe().f_back.f_back.f_code.co_name
            return feature

        with patch.object(drafting, "Feature", made):
            yield


def _proposals(library):
    """The first round, and what follows if any one path pays."""
    opening = library.opening()
    yield from opening
    yield from (feature for table in activities(library.catalog) for feature in table.recency)
    payoffs = [Payoff(feature, column, 0.1, False) for feature in opening for column in feature.subjects]
    for path in dict.fromkeys(payoff.feature.path for payoff in payoffs):
        once = {p.feature.subjects[p.column]: p for p in payoffs if p.feature.path == path}
        yield from library.expansion(list(once.values()))
    numbers = [p for p in payoffs if p.feature.subjects[p.column] in ("age", "amount") and "mean" in p.column]
    own = [p for p in payoffs if p.column in ("age", "amount")]
    yield from library.expansion([Payoff(p.feature, p.column, 0.01, True) for p in own + numbers[:2]])
