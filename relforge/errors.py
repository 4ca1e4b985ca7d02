"""Failures that are not bugs."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The user's input cannot be used. The message names the place and the remedy; the CLI exits 2 with it."""


class QueryError(InputError):
    """A query was refused or failed. The message may quote cells, so it reaches a model only through `Sharing`."""


class QueryRefused(QueryError):
    """The guard rejected a query before it ran. The message quotes only the query and the schema."""


class ProviderError(RuntimeError):
    """A language model could not be reached or gave no usable answer."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of an error message about an unknown name: the nearest known name, or the first few."""
    names = {other.casefold(): other for other in known}
    if close := get_close_matches(name.casefold(), names, n=1):
        return f"Did you mean {names[close[0]]!r}?"
    shown = list(names.values())
    return f"Choose from: {', '.join(shown[:20])}{', ...' if len(shown) > 20 else ''}."
