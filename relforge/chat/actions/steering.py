"""Actions that show and change the kept features, judged on validation folds alone."""

from typing import Literal

from pydantic import Field

from relforge.chat.actions.action import Action
from relforge.chat.actions.searching import score_line, score_now
from relforge.chat.answer import Answer, Aside, Code, Line, hint
from relforge.chat.faults import Failure, Mistake, Question, about_the_request
from relforge.chat.kept import is_about, kept_columns, listing, named, topic_words
from relforge.chat.session import Session
from relforge.errors import suggest
from relforge.features import guard
from relforge.features.edit import pretty
from relforge.features.rewrite import parse
from relforge.runs import steering
from relforge.tasks.names import find
from relforge.tools.proposals import Proposal, effect_in_words

LISTED = 15


class Features(Action):
    """List the kept features, those about some words, or the SQL of one by its number."""

    tool, command, typed, changes = "list_features", "features", ("which",), False
    which: str = ""

    def run(self, session: Session) -> Answer:
        if self.which.isdecimal():
            column = named(session, self.which)[0]
            sql = Code(pretty(column.alone.sql), needs="schema" if column.feature.origin == "model" else "rows")
            return [listing(session, [column]), sql]
        columns = [column for column in kept_columns(session) if is_about(column.meaning, topic_words(self.which))]
        if not columns:
            return [Line("No kept feature is about that." if self.which else "No feature has been kept yet.")]
        return [
            listing(session, columns, LISTED),
            hint(f"{len(columns):,} in all; the final model prunes them. /features NUMBER shows one's SQL."),
        ]


class Add(Action):
    """Try a feature written in SQL, and keep it if it helps on validation.

    It is one DuckDB SELECT that returns at most one row of named numbers, booleans or short categories for one row of
    the task's table. Name that row's columns as entity.<column>; `entity` never goes in FROM. In a task with time,
    $cutoff is the moment of prediction, and every table holds only what was known then. For example:
    SELECT sum(o.total) AS spent_90d FROM orders o WHERE o.customer = entity.id AND o.at > $cutoff - INTERVAL 90 DAY
    """

    tool, command, typed = "add_feature", "sql", ("sql",)
    sql: str
    name: str = ""
    reason: str = Field("", description="One sentence: what it measures.")
    kind: Literal["values", "bag"] = Field("values", description="A bag returns any number of (item, amount) rows.")

    def run(self, session: Session) -> Answer:
        search, sharing, sql = session.search, session.sharing(), self.sql.rstrip("; \n")
        with about_the_request():
            guard.check(sql, search.bench.timeline, search.bench.profiles)
        name = self.name or parse(sql).selects[0].output_name or "own feature"
        feature = Proposal(name=name, reason=self.reason, sql=sql, kind=self.kind).feature()
        feature = feature.model_copy(update={"origin": "user" if self._by_user else "model"})
        trial = steering.offer(search, [feature])[0]
        shown: Answer = [] if self._by_user else [Code(pretty(sql), needs="user", instead="")]
        if trial.outcome == "failed":
            raise Failure(str(trial.error).split("\nLINE ")[0], sharing.error(str(trial.error), trial.may_quote_cells))
        if not trial.effect:
            return [*shown, Line(f"{feature.name} adds nothing. {trial.error}")]
        # Its effect is measured against a refit on fewer columns, so only the difference compares with other scores.
        effect, is_kept = trial.effect, trial.outcome == "kept"
        verdict = f"{feature.name} is {'kept' if is_kept else 'not kept'}: "
        verdict += effect_in_words(effect, session.sharing("schema"))
        figures = f" (gain {effect.gain:+.4f}, standard error {effect.error:.4f})."
        answer = [*shown, Line(verdict + figures, needs="stats", instead=f"{verdict}.")]
        own = [column for column in kept_columns(session) if column.feature.id == feature.id]
        return [*answer, listing(session, own), score_line(session)] if is_kept else answer


class Drop(Action):
    """Remove features, so that later rounds do not bring them back."""

    tool, command, typed = "drop_features", "drop", ("features",)
    features: str = Field(min_length=1, description="Numbers from a list of features, or written ones' names: `3, 7`.")

    def run(self, session: Session) -> Answer:
        columns, before, sharing = named(session, self.features), score_now(session), session.sharing()
        steering.drop(session.search, [(column.feature, column.column) for column in columns])
        said = [
            Line(f"Dropped: {c.meaning}", needs="user", instead=f"Dropped: {sharing.meaning(c.feature, c.column)}")
            for c in columns
        ]
        return [*said, score_line(session, before)]


class Ignore(Action):
    """Never use a column: features that read it are removed, and neither new ones nor a model can see it."""

    tool, command, typed = "ignore_column", "ignore", ("column",)
    column: str = Field(min_length=1, description="table.column")

    def run(self, session: Session) -> Answer:
        table, column = _column(session, self.column)
        if f"{table}.{column}" in session.saved.ignored:
            return [Line(f"{table}.{column} is ignored already.")]
        spec = session.database.schema.tables[table]
        if column in spec.primary_key:
            raise Mistake(f"{table}.{column} is a key. It only links rows, and is never a feature.")
        if not (session.has_task and session.search.state["steps"]):
            session.hide(table, column)
            return [Line(f"{table}.{column} will not be used.")]
        before, count = score_now(session), len(kept_columns(session))
        session.hide(table, column)
        removed = count - len(kept_columns(session))
        return [
            Line(f"{table}.{column} is hidden. Features that read it and were removed: {removed}."),
            score_line(session, before),
            Aside("Columns in other tables that hold the same facts are still used."),
        ]


class Unignore(Action):
    """Let new features read an ignored column again."""

    tool, command, typed = "unignore_column", "unignore", ("column",)
    column: str = Field(min_length=1, description="table.column")

    def run(self, session: Session) -> Answer:
        table, column = _column(session, self.column)
        if f"{table}.{column}" not in session.saved.ignored:
            raise Mistake(f"{table}.{column} was not ignored in this session.")
        if not self._by_user:
            session.ask(Question(f"Use {table}.{column} again, and let the model see it?"))
        session.hide(table, column, undo=True)
        return [
            Line(f"New features may read {table}.{column}. Those that were removed do not come back by themselves.")
        ]


def _column(session: Session, given: str) -> tuple[str, str]:
    columns, name = {".".join(pair): pair for pair in session.overview.columns}, given.replace('"', "")
    whole = find(name, columns)
    matches = [whole] if whole else [key for key, (_, column) in columns.items() if find(name, [column])]
    if not matches:
        raise Mistake(f"There is no column {name!r}. {suggest(name, columns)}")
    if len(matches) > 1:
        raise Mistake(f"Several tables have that column. Name one of: {', '.join(matches[:20])}.")
    return columns[matches[0]]
