"""What an action has to say. The user sees all of it; a model gets only the parts that `--share` allows."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, get_args

Level = Literal["schema", "stats", "rows", "user"]
MAX_CHARACTERS = 14_000
"""Of one answer, as a model gets it."""
CELL_CHARACTERS = 400


@dataclass(frozen=True)
class _Part:
    _: KW_ONLY
    needs: Level = "schema"
    """The least `--share` under which the part reaches a model. No model gets a part marked `user`."""
    instead: str | None = None
    """What a model gets otherwise. It must be safe at the session's level."""


@dataclass(frozen=True)
class Line(_Part):
    text: str
    tone: Literal["plain", "title", "notice", "hint"] = "plain"


@dataclass(frozen=True)
class Code(_Part):
    text: str


@dataclass(frozen=True)
class Aside(_Part):
    """For a model alone."""

    text: str


@dataclass(frozen=True)
class Grid(_Part):
    heads: Sequence[str]
    rows: Sequence[Sequence[object]]
    bars: Sequence[float] = ()
    """A length for each row, to draw beside it. Negative ones are drawn in another colour."""

    @property
    def cells(self) -> list[list[str]]:
        return [[cell(value) for value in row] for row in self.rows]

    @property
    def text(self) -> str:
        return "\n".join(" | ".join(row) for row in [self.heads, *self.cells])


Part = Line | Code | Aside | Grid
Answer = list[Part]


def hint(text: str) -> Line:
    """What the user could type next. A model has tools for that."""
    return Line(text, "hint", needs="user", instead="")


def notices(texts: Sequence[str]) -> Answer:
    """They may quote cells."""
    return [Line(text, "notice", needs="rows") for text in dict.fromkeys(texts)]


def cell(value: object) -> str:
    if value is None or str(value) in ("nan", "NaT", "<NA>"):
        return ""
    if isinstance(value, float):
        return (
            f"{value:.0f}"
            if abs(value) >= 1000 and value.is_integer()
            else f"{value:.{7 if abs(value) >= 100 else 4}g}"
        )
    return " ".join(str(value)[:CELL_CHARACTERS].split()).removesuffix(" 00:00:00")


def may_send(part: Part, share: str) -> bool:
    levels = get_args(Level)
    return levels.index(part.needs) <= levels.index(share)


def for_model(answer: Answer, share: str) -> str:
    text = "\n".join(filter(None, (part.text if may_send(part, share) else part.instead for part in answer)))
    return text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}\n(The rest is left out.)"


def withheld(answer: Answer, share: str) -> Answer:
    """The parts that only the user sees, and of which a model gets no other form."""
    return [part for part in answer if not (may_send(part, share) or isinstance(part, Aside)) and part.instead is None]
