"""`relforge mcp`: the chat's actions, for the user's own assistant."""

from argparse import Namespace
from typing import Any

from relforge.cli.chat import add_session_arguments, find_session


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("mcp", help="serve the chat's actions to your own assistant, over stdio")
    add_session_arguments(parser)
    parser.set_defaults(handler=_serve)


def _serve(args: Namespace) -> None:
    found = find_session(args)

    from relforge.chat.server import serve
    from relforge.chat.session import Session

    serve(Session(*found))
