"""The ways in which an action does not happen, and what a model may learn of each."""

from collections.abc import Iterator
from contextlib import contextmanager

from relforge.errors import InputError


class Mistake(InputError):
    """A request that cannot be met. The message quotes no cell, so any model may read it."""


class Failure(InputError):
    """The message may quote cells. A model gets `shareable` in its place."""

    def __init__(self, message: str, shareable: str) -> None:
        super().__init__(message)
        self.shareable = shareable


class Question(Exception):
    """The user has to agree first. Nothing has been done; add this to `Session.agreed` and repeat the action."""


class Overwrite(Question):
    """The question is whether a file may be replaced."""


@contextmanager
def about_the_request() -> Iterator[None]:
    """Around code that reads no data, so that its errors can quote only the request and the schema."""
    try:
        yield
    except InputError as error:
        raise Mistake(str(error)) from None
