"""The words that dates hold in each language, from Unicode's locale data."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from dateutil.parser import parserinfo

LANGUAGES = (
    "de fr es pt it nl sv da nb fi is pl cs sk hu ro bg ru uk hr sl sr sr_Latn lt lv et el tr ca gl eu ga cy sq mk "
    "az kk ka hy id ms fil vi sw af he ar ja zh zh_Hant ko"
)
WORD = re.compile(r"[^\W\d_]+")
# What the locale data lacks: the endings of ordinals, and what stands between a date and its clock.
_FILLERS = "t st nd rd th er o a at on of the um uhr den as las la le alle ore om kl klo h del"
_OTHER_MONTHS = {"de": {"mrz": 3, "janner": 1}}


@dataclass(frozen=True)
class Language:
    """All words are as `plain` gives them. `afternoon` says which half of the day a word such as PM means."""

    months: Mapping[str, int]
    fillers: frozenset[str]
    afternoon: Mapping[str, bool]

    def knows(self, word: str) -> bool:
        return word in self.months or word in self.fillers or word in self.afternoon


ENGLISH = Language(
    {name.lower(): number for number, names in enumerate(parserinfo.MONTHS, 1) for name in names},
    frozenset(name.lower()[:end] for _, name in parserinfo.WEEKDAYS for end in (3, 4, 5, None)) | {*_FILLERS.split()},
    {"am": False, "pm": True},
)


def plain(text: str) -> str:
    """In lower case, without accents or wide forms, and with `p. m.` as one word."""
    if not text.isascii():
        letters = (letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
        text = unicodedata.normalize("NFC", "".join(letters))
    text = text.lower()
    return re.sub(r"(?<![a-z])([ap])\. ?m\b\.?", r"\1m", text) if "m" in text and "." in text else text


def language_of(texts: Iterable[str]) -> Language:
    """The language that knows most of these words. It matters: listopad is November in Polish, October in Croatian."""
    words = {word for text in texts for word in WORD.findall(plain(text))}
    if all(map(ENGLISH.knows, words)):
        return ENGLISH
    languages = [ENGLISH, *map(_language, LANGUAGES.split())]
    return max(languages, key=lambda language: sum(map(language.knows, words)))


@cache
def _language(code: str) -> Language:
    """The language's own words on top of the English ones, which programs mix in."""
    from babel import Locale

    locale = Locale.parse(code)
    months, fillers = dict(_OTHER_MONTHS.get(code, {})), set(ENGLISH.fillers)
    starts: dict[str, set[int]] = {}
    for context in ("format", "stand-alone"):
        for width in ("wide", "abbreviated"):
            for name in locale.days[context][width].values():
                fillers.update(WORD.findall(plain(name)))
            for number, name in locale.months[context][width].items():
                *before, word = WORD.findall(plain(name)) or [""]
                fillers.update(before)
                if re.search(r"\d", name):  # As in 3月
                    fillers.add(word)
                    continue
                months[word] = number
                for end in range(3, len(word)):
                    starts.setdefault(word[:end], set()).add(number)
    for pattern in locale.date_formats.values():
        fillers.update(WORD.findall(plain(re.sub(r"%\(\w+\)s", " ", pattern.format))))
    shortened = {start: min(numbers) for start, numbers in starts.items() if len(numbers) == 1}
    halves = locale.day_periods["format"]["abbreviated"]
    afternoon = {plain(halves[half]).strip("."): half == "pm" for half in ("am", "pm")}
    return Language({**ENGLISH.months, **shortened, **months}, frozenset(fillers), {**ENGLISH.afternoon, **afternoon})
