"""The words of a predictive query, read one at a time."""

import math
import re
from dataclasses import dataclass

from relforge.errors import InputError

MAX_LENGTH = 10_000
TYPOGRAPHY = {"\u2212": "-", "\u2013": "-", "\u2264": "<=", "\u2265": ">=", "\u2260": "<>", "!=": "<>", "==": "="}
TOKEN = re.compile(
    r"""(?P<number>(?:(?<!\.)[0-9]+\.[0-9]+|(?<![\w"`])\.[0-9]+|[0-9]+)(?:[eE][+-]?[0-9]+)?(?!\w))
    |(?P<word>\w+)
    |(?P<text>'(?:[^']|'')*'|\u2018[^\u2019]*\u2019)
    |(?P<quoted>"(?:[^"]|"")*"|`(?:[^`]|``)*`|\u201c[^\u201d]*\u201d)
    |(?P<symbol><=|>=|<>|!=|==|\S)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    position: int


class Tokens:
    def __init__(self, source: str) -> None:
        if len(source) > MAX_LENGTH:
            raise InputError(f"The query has {len(source):,} characters, and the limit is {MAX_LENGTH:,}. Use `sql:`.")
        if not source.replace("\n", "").replace("\r", "").replace("\t", "").replace("\xa0", "").isprintable():
            raise InputError("The query holds an invisible character. Type it again instead of pasting it.")
        self.source = source
        self._tokens = [*map(_token, TOKEN.finditer(source)), Token("end", "", len(source))]
        self._index = 0

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._index + ahead, len(self._tokens) - 1)]

    def take(self) -> Token:
        self._index += 1
        return self.peek(-1)

    def at(self, phrase: str) -> bool:
        """Whether these keywords or symbols come next. A word before a dot is a table's name, never a keyword."""
        words = phrase.split()
        coming = [self.peek(ahead) for ahead in range(len(words))]
        if coming[-1].kind == "word" and self.peek(len(words)).text == ".":
            return False
        return [token.text.upper() for token in coming if token.kind in ("word", "symbol")] == words

    def accept(self, *phrases: str) -> str | None:
        """Step over the first of `phrases` that comes next, and return it."""
        found = next((phrase for phrase in phrases if self.at(phrase)), None)
        self._index += len(found.split()) if found else 0
        return found

    def expect(self, phrase: str, hint: str = "") -> None:
        if not self.accept(phrase):
            raise self.error(f"`{phrase}`", hint)

    def number(self, hint: str = "") -> int | float:
        if self.peek().kind != "number" or not math.isfinite(float(text := self.peek().text)):
            raise self.error("a number", hint)
        self.take()
        return int(text) if text.isdigit() and len(text) < 20 else float(text)

    def error(self, expected: str, hint: str = "") -> InputError:
        position = self.peek().position
        before, rest = self.source[max(position - 40, 0) : position].strip(), self.source[position:][:25]
        place = f"after `{before}`" if before else "at its start"
        found = f"has `{rest}`" if rest else "ends there"
        return InputError(f"The query needs {expected} {place}, but {found}. {hint}".strip())


def _token(found: re.Match[str]) -> Token:
    kind, text = str(found.lastgroup), found[0]
    if kind in ("text", "quoted"):
        return Token(kind, text[1:-1].replace(text[0] * 2, text[0]), found.start())
    return Token(kind, TYPOGRAPHY.get(text, text), found.start())
