"""Everything that a chat can do. To add an action, subclass Action and list it here."""

import traceback
from dataclasses import replace
from typing import Any

from relforge.chat.actions.action import Action
from relforge.chat.actions.delivering import Export, Finish, Score
from relforge.chat.actions.explaining import Errors, Graph, Why
from relforge.chat.actions.exploring import Describe, Open, Query, Suggest
from relforge.chat.actions.searching import Search, SetTask, Status, Try
from relforge.chat.actions.steering import Add, Drop, Features, Ignore, Unignore
from relforge.chat.answer import Answer, Aside, Line, Part
from relforge.chat.faults import Failure, Mistake, Question
from relforge.chat.job import Job
from relforge.chat.saved import without_passwords
from relforge.chat.session import Session
from relforge.errors import InputError, ProviderError, suggest
from relforge.runs import records
from relforge.tools.hidden import hidden_column_in, hidden_columns, predicts_one_of

ACTIONS: tuple[type[Action], ...] = (
    *(Open, Describe, Query, Suggest),
    *(SetTask, Search, Try, Status),
    *(Features, Add, Drop, Ignore, Unignore),
    *(Why, Errors, Graph),
    *(Finish, Score, Export),
)
BY_COMMAND = {action.command: action for action in ACTIONS}
_BY_TOOL = {action.tool: action for action in ACTIONS}
UNEXPLAINED = "Error: it failed, and the reason is withheld because it may quote data."


def from_tool(name: str, arguments: dict[str, Any]) -> Action:
    if name not in _BY_TOOL:
        raise Mistake(f"There is no tool {name!r}. {suggest(name, _BY_TOOL)}")
    # Models often send null for an argument that they mean to leave out.
    return _BY_TOOL[name].given({field: value for field, value in arguments.items() if value is not None})


def outcome(job: Job[Answer], session: Session) -> tuple[Answer, bool]:
    """Wait for the job's answer, and say whether it tells of a failure. A Mistake or a Question is raised."""
    answer, failed = _outcome(job, session)
    return [replace(part, needs="user") if _may_quote_hidden(part, session) else part for part in answer], failed


def _may_quote_hidden(part: Part, session: Session) -> bool:
    """Notices and errors come from code that reads every column. They name the column whose cell they quote."""
    if not session.opened or part.needs != "rows":
        return False
    timeline = session.shared.timeline
    if predicts_one_of(hidden_columns(timeline), (session.saved.task or {}).get("predict"), timeline):
        return True
    return isinstance(part, Line) and part.tone == "notice" and bool(hidden_column_in(part.text, timeline))


def _outcome(job: Job[Answer], session: Session) -> tuple[Answer, bool]:
    try:
        return job.result(), False
    except (Mistake, Question):
        raise
    except Failure as failure:
        message, shareable = str(failure), f"Error: {failure.shareable}"
    except (InputError, ProviderError, OSError) as error:
        message, shareable = without_passwords(str(error)), None
    except Exception as error:  # a bug must not cost the user the session
        records.write_text(log := session.file("error.log"), without_passwords(traceback.format_exc()))
        message, shareable = f"Relforge hit a bug ({type(error).__name__}). The details are in {log}.", None
    if shareable:
        return [Line(message, "notice", needs="user", instead=shareable)], True
    unexplained = [Aside(UNEXPLAINED)] * (session.settings.share != "rows")
    return [Line(message, "notice", needs="rows"), *unexplained], True
