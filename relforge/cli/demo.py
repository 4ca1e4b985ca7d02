from typing import Any


def add_parser(commands: Any) -> None:
    """Filled in with the demo."""
