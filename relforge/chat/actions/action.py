"""The shape of an action."""

import inspect
import re
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from relforge.chat.answer import Answer
from relforge.chat.faults import Mistake
from relforge.chat.session import Session
from relforge.database.yaml_model import explain

_WORD = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")


class Action(BaseModel):
    """The fields are the arguments. The docstring describes the tool to a model, and its first line to the user."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)

    tool: ClassVar[str]
    command: ClassVar[str]
    typed: ClassVar[tuple[str, ...]] = ()
    """The fields that follow the slash command. The last takes the rest of the line."""
    changes: ClassVar[bool] = True
    """Whether it changes the search or writes a file."""
    long: ClassVar[bool] = False
    _by_user: bool = False
    """Whether it was typed as a command, and not called by a model."""

    def run(self, session: Session) -> Answer:
        raise NotImplementedError

    @classmethod
    def description(cls) -> str:
        return inspect.cleandoc(cls.__doc__ or "")

    @classmethod
    def usage(cls) -> str:
        words = (name.upper() if cls.model_fields[name].is_required() else f"[{name.upper()}]" for name in cls.typed)
        return " ".join([f"/{cls.command}", *words])

    @classmethod
    def read(cls, text: str) -> Self:
        """From what follows the slash command. An optional field is skipped if the next word cannot be its value."""
        fields = {}
        for name in cls.typed:
            if not (word := _WORD.match(text)):
                break
            value, rest = word[word.lastindex or 0], text[word.end() :]
            if name == cls.typed[-1] and rest.strip():
                value, rest = text.strip(), ""
            if name == cls.typed[-1] or cls._fits(name, value):
                fields[name], text = value, rest
        if text.strip() or any(cls.model_fields[name].is_required() and name not in fields for name in cls.typed):
            raise Mistake(f"Write {cls.usage()}.")
        action = cls.given(fields)
        action._by_user = True
        return action

    @classmethod
    def given(cls, fields: object) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise Mistake(explain(error)) from None

    @classmethod
    def _fits(cls, name: str, value: str) -> bool:
        try:
            TypeAdapter(cls.model_fields[name].annotation or str).validate_python(value)
        except ValidationError:
            return False
        return True
