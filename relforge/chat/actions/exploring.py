"""Actions that look at the database."""

from datetime import datetime

from pydantic import Field

from relforge.chat.actions.action import Action
from relforge.chat.answer import Answer, Aside, Code, Grid, Line, hint, notices
from relforge.chat.faults import Failure, Mistake, Question, about_the_request
from relforge.chat.saved import Origin, without_passwords
from relforge.chat.session import Session
from relforge.chat.suggestions import Suggestion, suggest_tasks
from relforge.errors import QueryError, suggest
from relforge.features import guard
from relforge.tasks.names import find
from relforge.tools.aggregates import FORM
from relforge.tools.description import describe_database, describe_table
from relforge.tools.sharing import RESULT_ROWS, Sharing


class Open(Action):
    """Open a folder of tables, a SQLite or DuckDB file, or a database URL. It is only read."""

    tool, command, typed = "open_database", "open", ("source",)
    source: str = Field(min_length=1)
    schema_file: str | None = Field(None, description="A schema.yaml with keys and times, if the user has one.")

    def run(self, session: Session) -> Answer:
        if not self._by_user:
            session.ask(Question(f"Open {without_passwords(self.source)}?"))
        session.open(Origin(source=self.source, schema_file=self.schema_file))
        return _tables(session)


class Describe(Action):
    """Show the tables and how they are linked, or the columns of one table."""

    tool, command, typed, changes = "describe_database", "tables", ("table",), False
    table: str = ""
    first_column: int = Field(0, ge=0, description="For a wide table: the position to start from.")

    def run(self, session: Session) -> Answer:
        overview = session.overview
        if not self.table:
            return _tables(session)
        if not (table := find(self.table, overview.profiles)):
            raise Mistake(f"There is no table {self.table!r}. {suggest(self.table, overview.profiles)}")
        everything = Sharing("rows", overview.timeline, overview.profiles)
        columns = overview.profiles[table].columns
        rows = [(name, column.kind, everything.column(table, name)) for name, column in columns.items()]
        shareable = describe_table(session.shared.sharing, table, self.first_column)
        return [Grid((table, "type", "values"), rows, needs="user", instead=shareable)]


class Query(Action):
    """Run a SELECT (DuckDB) and show its first rows.

    Once there is a task, it sees the database as the search does: at the end of training, without hidden columns.
    """

    tool, command, typed, changes = "run_query", "query", ("sql",), False
    sql: str = Field(description=f"Unless rows are shared, you get a result only of {FORM}.")
    for_user: bool = Field(False, description="Show the user rows of today's whole database. You are sent none.")

    def run(self, session: Session) -> Answer:
        private, sql = self.for_user or self._by_user, self.sql.rstrip("; \n")
        view = session.overview if private else session.shared
        sharing, worker, as_of = view.sharing, view.worker, None
        if session.has_task and not private:
            sharing, worker, as_of = session.sharing(), session.search.bench.worker, session.search.bench.as_of
        with about_the_request():
            guard.check_exploration(sql, sharing.timeline)
        if isinstance(result := worker.query(sql, as_of, RESULT_ROWS + 1), QueryError):
            if private and session.shared.hidden:  # the message may quote any column
                sharing = Sharing("schema", view.timeline, view.profiles)
            raise Failure(str(result).split("\nLINE ")[0], sharing.failure(result))
        shareable = None if private else sharing.query(sql, lambda safe, limit: worker.query(safe, as_of, limit))
        rows = list(zip(*(column.to_pylist() for column in result.slice(0, RESULT_ROWS).columns), strict=True))
        answer: Answer = [] if self._by_user else [Code(sql, needs="user", instead="")]
        answer.append(Grid(result.column_names, rows, needs="user", instead=shareable))
        if as_of:
            said = "This is the database as it stood {}, which is all that the search may see."
            answer.append(Line(said.format(f"on {as_of:%Y-%m-%d}"), "hint", needs="stats", instead=said.format("then")))
        return answer + [hint(f"These are the first {RESULT_ROWS} rows.")] * (result.num_rows > RESULT_ROWS)


class Suggest(Action):
    """List things that could be predicted here."""

    tool, command, changes = "suggest_tasks", "suggest", False

    def run(self, session: Session) -> Answer:
        if not (found := list(enumerate(suggestions(session), 1))):
            return [Line("Nothing suggests itself: a task needs a table with a primary key and 30 rows or more.")]
        queries = "\n".join(f"{number}. {suggestion.query}" for number, suggestion in found)
        return [
            Grid(("no.", "question"), [(n, s.question) for n, s in found], needs="user", instead=queries),
            Aside("These follow from keys and times alone. Others may suit the field better."),
            *[hint("/task NUMBER sets one.")] * self._by_user,
        ]


def suggestions(session: Session) -> list[Suggestion]:
    return suggest_tasks(session.database.schema, session.shared.profiles)


def _tables(session: Session) -> Answer:
    overview = session.overview
    schema, rows = overview.database.schema, []
    for name, table in overview.profiles.items():
        clock = table.columns.get(schema.tables[name].time or "")
        dated = clock and isinstance(clock.low, datetime)
        period = f"{clock.low:%Y-%m-%d} to {clock.high:%Y-%m-%d}" if clock and dated else ""
        parents = ", ".join(dict.fromkeys(link.parent for link in schema.relationships if link.child == name))
        rows.append((name, f"{table.rows:,}", len(table.columns), period, parents))
    heads = ("table", "rows", "columns", "dated", "refers to")
    return [
        Grid(heads, rows, needs="user", instead=describe_database(session.shared.sharing)),
        *notices(overview.database.notices),
    ]
