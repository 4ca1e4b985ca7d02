"""`relforge chat`: the prompt appears at once, while the rest is imported and the database opens behind it."""

import os
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relforge.cli.run import add_model_arguments, add_search_arguments, chosen_settings
from relforge.cli.sources import add_source_arguments
from relforge.errors import InputError

if TYPE_CHECKING:
    from relforge.chat.answer import Answer
    from relforge.chat.conversation import Conversation
    from relforge.chat.saved import Origin, Saved
    from relforge.llm import Client

LEAVING = ("/quit", "/exit", "quit", "exit")


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("chat", help="do the whole job in a conversation, or with slash commands")
    add_session_arguments(parser)
    parser.set_defaults(handler=_chat, outlives_ctrl_c=True)


def add_session_arguments(parser: ArgumentParser) -> None:
    add_source_arguments(parser, optional=True)
    parser.add_argument("--session", metavar="NAME", help="save under this name, or go on with that session")
    parser.add_argument("--resume", action="store_true", help="go on with the latest session (about SOURCE, if given)")
    add_model_arguments(parser)
    add_search_arguments(parser)


def find_session(args: Namespace) -> tuple[Path, "Saved", "Origin | None"]:
    """The session's folder, what it holds, and the database that was named. Nothing heavy is imported."""
    from relforge.chat.saved import Origin, locate, restore

    origin = None
    if args.source:
        origin = Origin(source=args.source, schema_file=args.schema, tables=args.tables, allow=args.allow)
        if not set(":@=") & set(args.source) and not Path(args.source).expanduser().exists():
            raise InputError(f"There is no {args.source}. Name a folder, a database file or a URL.")
    elif args.schema or args.tables or args.allow:
        raise InputError("--schema, --tables and --allow describe a SOURCE. Name it too.")
    folder = locate(args.session, args.resume, origin)
    return folder, restore(folder, {"llm": os.environ.get("RELFORGE_LLM") or None} | chosen_settings(args)), origin


def _chat(args: Namespace) -> None:
    from relforge.chat.job import Job
    from relforge.chat.saved import FILE
    from relforge.cli.chat_prompt import Prompt
    from relforge.cli.chat_screen import Terminal

    folder, saved, origin = find_session(args)
    client, screen = _client(folder, saved), Terminal()

    def begin() -> tuple["Conversation", "Answer"]:
        from relforge.chat.conversation import Conversation
        from relforge.chat.session import Session

        conversation = Conversation(Session(folder, saved, origin), screen, client)
        return conversation, conversation.open()

    screen.greet(saved, origin or saved.origin)
    prompt, opening = Prompt(lambda: opening.result()[0].names() if opening.done() else []), Job(begin)
    while (line := prompt.read()) is not None and line.lower() not in LEAVING:
        try:
            with screen.working("opening the database"):
                conversation, remarks = opening.result()
        except KeyboardInterrupt:
            continue
        screen.show(remarks)
        remarks.clear()
        conversation.handle(line)
    if (folder / FILE).exists():
        screen.note(f"Saved. To go on: relforge chat --session {shlex.quote(folder.name)}")


def _client(folder: Path, saved: "Saved") -> "Client | None":
    from relforge.llm import Client, Ledger

    # Streamed replies bypass the ledger, so this one stays empty: the session holds the conversation.
    settings = saved.settings
    return Client(settings.llm, Ledger(folder / "unused"), settings.llm_timeout) if settings.llm else None
