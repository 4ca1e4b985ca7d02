"""What a model is told before it is given the actions."""

from relforge import prompts
from relforge.chat.session import Session
from relforge.tools.description import describe_database

DATABASE_CHARACTERS = 8000


def instructions(session: Session, on_screen: bool) -> str:
    """`on_screen`: whether the user sees each action's answer."""
    opened, task = session.opened, (session.opened and session.saved.task) or {}
    variables = {
        "on_screen": on_screen,
        "share": session.settings.share,
        "has_model": bool(session.settings.llm),
        "database": opened and describe_database(session.shared.sharing, characters=DATABASE_CHARACTERS),
        "task": "\n".join(
            f"{k}: {task[k]}" for k in ("description", "entity", "predict", "where", "hide") if k in task
        ),
    }
    return dict(prompts.messages("chat", **variables))["system"]
