"""Turn a question in plain language into a task."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from pydantic import BaseModel, Field

from relforge import prompts
from relforge.database.engine import Engine
from relforge.database.profile import profile
from relforge.database.visibility import Timeline, Visibility
from relforge.errors import InputError
from relforge.llm import Client
from relforge.tasks.prepare import keyed, prepare
from relforge.tasks.task import QUERY_GUIDE, Task
from relforge.tools.description import CHARACTERS, describe_database
from relforge.tools.sharing import Level, Sharing

ATTEMPTS = 3
BY_HAND = "Reword the question, or write the task yourself with --predict or --task."


class Translation(BaseModel):
    """Give the query, or the reason why there is none."""

    query: str = ""
    obstacle: str = Field("", description="One sentence for the user, if there is no query.")


def write_task(
    engine: Engine, question: str, client: Client, share: Level, show: Callable[[str], None], **fields: Any
) -> Task:
    """A task that `prepare` accepts, with `fields` set. `show` gets each query that the model writes."""
    timeline = Timeline(engine, Visibility(entity=""))
    sharing = Sharing(share, timeline, profile(timeline))
    database = describe_database(sharing, characters=2 * CHARACTERS)
    attempts: list[tuple[str, str]] = []
    while True:
        request = prompts.messages("ask", guide=QUERY_GUIDE, database=database, question=question, attempts=attempts)
        reply = client.reply("ask", request, Translation)
        if not (query := reply.query.strip()):
            raise InputError(f"The model cannot turn {question!r} into a task. {reply.obstacle[:400]} {BY_HAND}")
        show(query)
        task = None
        try:
            written = Task.parse(query, description=question, **fields)
            sharing.check_task(written)
            task = written
            with closing(Engine(keyed(engine.database, task))) as own:
                prepare(own, task)
            return task
        except InputError as error:
            attempts.append((query, sharing.task_error(str(error), has_read_data=task is not None)))
            if len(attempts) == ATTEMPTS:
                raise InputError(f"The model's query for {question!r} was {query}. {error} {BY_HAND}") from None
