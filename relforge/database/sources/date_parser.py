"""Read one text as a moment in UTC.

dateutil reads the date, but it would also make one of `1.2.10` or `10:30`, fill in what is missing from today, and
swap day and month where it sees fit. So it is given only whole dates, and its answer is checked. The clock is taken
out first: a million moments fall on a few thousand days, and each of those is parsed once.
"""

import re
from datetime import datetime, timedelta
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from dateutil import parser

from relforge.database.sources.date_words import WORD, Language, plain

REMEMBERED_DAYS = 200_000
LONGEST_DATE = 100
_SECONDS = r"(?:[.,:](\d+))?"
_CLOCKS = [
    re.compile(pattern)
    for pattern in (
        rf"(?<![\d+])(?<!^\d{{4}}:)(\d\d?):(\d\d)(?::(\d\d){_SECONDS})?(?!\d)",
        rf"(?:(?<=\dt)|(?<=^\d{{8}}[ _-]))(\d\d)(\d\d)?(\d\d)?{_SECONDS}(?![\d.-]\d\b|\d)",
        rf"(?<=.{{6}}[ t_-])(\d\d?)[.h](\d\d)(?:[.m](\d\d){_SECONDS}s?)?(?![\d.])",
        rf"(?<=.{{6}}[ t_])(\d\d)-(\d\d)-(\d\d){_SECONDS}(?!\d)",
        r"(?<!\d)(\d\d?)[時时点시] ?(?:(\d\d?)[分분])? ?(?:(\d\d?)[秒초])?()",
        r"(?<= )(\d\d?)()()()(?= ?[ap]m\b)",
    )
]
_CLOCK_MARK = "\0"
_ZONE = re.compile(r"\0 *([ap]m\b)? *(?:(?:utc|gmt)?([+-])(\d\d?):?(\d\d)?\b(?: [a-z]{3,4}$)?)?")
_REMARK = re.compile(r"\([^\d()]*\)|\[[^\d\[\]]*\]$")  # A zone's full name, or a weekday
# Where an abbreviation has several meanings, as CST and IST have, it is that of these places.
_PLACES = (
    "America/New_York America/Chicago America/Denver America/Los_Angeles America/Anchorage America/Halifax "
    "Pacific/Honolulu Europe/London Europe/Lisbon Europe/Berlin Europe/Athens Europe/Moscow Africa/Johannesburg "
    "Africa/Lagos Africa/Nairobi Asia/Karachi Asia/Kolkata Asia/Jakarta Asia/Hong_Kong Asia/Tokyo Asia/Seoul "
    "Australia/Perth Australia/Adelaide Australia/Sydney Pacific/Auckland"
)
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_PERIODS = [
    (re.compile(pattern), unit)
    for pattern, unit in (
        (rf"{_YEAR}(?:[-/]|[- ]?m| ?[年년] ?)(?P<n>\d\d?) ?[月월]?", "month"),
        (rf"(?P<n>\d\d\.|\d\d?[-/]){_YEAR}", "month"),
        (rf"{_YEAR}[-/ _]?q(?P<n>\d)", "quarter"),
        (rf"(?P<n>q\d|\dq)[-/ _]?{_YEAR}", "quarter"),
        (rf"{_YEAR}[-/ _]?h(?P<n>\d)", "half"),
        (rf"h(?P<n>\d)[-/ _]{_YEAR}", "half"),
        (rf"{_YEAR}[-/ _]?k?w(?P<n>\d\d?)(?:-?(?P<day>[1-7]))?", "week"),
        (rf"(?:k?w|week) ?(?P<n>\d\d?),?[-/ _]{_YEAR}", "week"),
    )
]
_SPAN = re.compile(r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d")  # How pandas writes a week
_THREE_NUMBERS = re.compile(r"(\d{4}|\d\d?)[-/.: ]+(\d\d?)[-/.: ]+(\d{4}|\d\d?)")
# 1.2.10 is more often a version than a date.
_SURE_WITHOUT_CLOCK = re.compile(r"\d+/\d+/\d\d|\d\d[-.]\d\d[-.]\d\d|(\d+ ?[-/.] ?){2}\d{4}|\d{4}( ?[-/.] ?\d+){2}")


class Readings(NamedTuple):
    """What a text means if the day comes before the month, and if it comes after. None where it cannot."""

    day_first: datetime | None = None
    month_first: datetime | None = None


class _Conventions(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """As in POSIX. dateutil's own rule depends on the present year."""
        if century_specified or year >= 100:
            return year
        return year + (1900 if year >= 69 else 2000)


_PARSER = parser.parser(_Conventions())


class DateParser:
    """For texts in one language. If dates are `wanted`, doubtful ones such as 1.2.10 count."""

    def __init__(self, language: Language, wanted: bool) -> None:
        self._language, self._wanted = language, wanted
        self._day = lru_cache(REMEMBERED_DAYS)(self._read_day)

    def read(self, text: str) -> Readings:
        if len(text) > LONGEST_DATE:
            return Readings()
        text = plain(text)
        for pattern in _CLOCKS:
            if (clock := pattern.search(text)) and any(moments := self._with_clock(text, clock)):
                return moments
        return self._day(text)[0]

    def _with_clock(self, text: str, clock: re.Match[str]) -> Readings:
        days, afternoon = self._day(text[: clock.start()] + _CLOCK_MARK + text[clock.end() :])
        hours, minutes, seconds = int(clock[1]), int(clock[2] or 0), int(clock[3] or 0)
        if hours > 24 or minutes > 59 or seconds > 60:
            return Readings()
        if afternoon is not None and hours <= 12:
            hours = hours % 12 + (12 if afternoon else 0)
        microseconds = int(clock[4][:6].ljust(6, "0")) if clock[4] else 0
        return _shifted(days, timedelta(0, hours * 3600 + minutes * 60 + seconds, microseconds))

    def _read_day(self, text: str) -> tuple[Readings, bool | None]:
        """The midnight from which the text's clock counts, and whether that clock is PM, AM or neither."""
        if start := _period_start(text):
            return Readings(start, start), None
        text, offset, afternoon = _REMARK.sub(" ", text).strip(), None, None
        if clock := _ZONE.search(text):
            half, sign, hours, minutes = clock.groups()
            if sign:
                offset = timedelta(hours=int(sign + hours), minutes=int(sign + (minutes or "0")))
            text = f"{text[: clock.start()]} {half or ''} {text[clock.end() :]}"
        words, months = WORD.findall(text), []
        for word in words:
            if word in self._language.months:
                months.append(word)
            elif word in self._language.afternoon:
                afternoon = self._language.afternoon[word]
            elif clock and word in _zones():
                offset = _zones()[word] if offset is None else offset
            elif word not in self._language.fillers:
                return Readings(), None
        if len(months) == 2 and months[0] in self._language.fillers:  # In Spanish, mar is also Tuesday
            months.pop(0)
        if months:
            day = _named_day(text, self._language.months[months[0]]) if len(months) == 1 else None
            days = Readings(day, day)
        elif not clock and re.search(r"[a-z][-_]?\d", text):  # A code or a version, such as v2024.1.15
            days = Readings()
        else:
            is_sure = bool(self._wanted or clock or not all(word.isascii() for word in words))
            days = _numbered_day(WORD.sub(" ", text).strip(" ,.:-_[]@"), is_sure)
        return _shifted(days, -offset) if offset else days, afternoon


def _shifted(days: Readings, shift: timedelta) -> Readings:
    try:
        return Readings(days.day_first and days.day_first + shift, days.month_first and days.month_first + shift)
    except OverflowError:
        return days


def _parsed(text: str, day_first: bool = False) -> datetime | None:
    try:
        return _PARSER.parse(text, default=datetime(2000, 1, 1), dayfirst=day_first)
    except (ValueError, OverflowError):
        return None


def _named_day(text: str, month: int) -> datetime | None:
    """A day and a year beside the month's name, or only a year."""
    numbers, name = re.findall(r"\d+", text), _Conventions.MONTHS[month - 1][0]
    if len(numbers) == 1 and re.fullmatch(r"\D+(-| ?')\d\d", text):  # Mar-24, as spreadsheets show a month
        return _parsed(f"1 {name} {numbers[0]}")
    if len(numbers) == 1:
        return _parsed(f"{name} {numbers[0]}") if re.fullmatch(_YEAR, numbers[0]) else None
    if len(numbers) != 2:
        return None
    day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
    moment = _parsed(f"{day} {name} {year}") if len(year) in (2, 4) else None
    return moment if moment and moment.day == int(day) else None


def _numbered_day(text: str, is_sure: bool) -> Readings:
    if is_sure and re.fullmatch(r"[12]\d{7}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    numbers = _THREE_NUMBERS.fullmatch(text)
    if not numbers or not (is_sure or _SURE_WITHOUT_CLOCK.fullmatch(text)):
        return Readings()
    first, second, last = numbers.groups()
    if len(first) == 4:
        moment = _parsed(f"{first}-{second}-{last}")
        return Readings(moment, moment) if moment and moment.month == int(second) else Readings()
    if len(last) == 1 or ":" in text:
        return Readings()
    by_day, by_month = (_parsed(f"{first}/{second}/{last}", day_first) for day_first in (True, False))
    return Readings(
        by_day if by_day and (by_day.day, by_day.month) == (int(first), int(second)) else None,
        by_month if by_month and (by_month.month, by_month.day) == (int(first), int(second)) else None,
    )


def _period_start(text: str) -> datetime | None:
    if span := _SPAN.fullmatch(text):
        return _parsed(span[1])
    for pattern, unit in _PERIODS:
        if found := pattern.fullmatch(text):
            year, number = int(found["year"]), int(found["n"].strip("-/.q"))
            try:
                if unit == "week":
                    return datetime.fromisocalendar(year, number, int(found.groupdict().get("day") or 1))
                return datetime(year, 1 + (number - 1) * {"month": 1, "quarter": 3, "half": 6}[unit], 1)
            except ValueError:
                return None
    return None


@cache
def _zones() -> dict[str, timedelta]:
    """Each abbreviation's offset from UTC."""
    moments = [datetime(2020, month, 1, tzinfo=ZoneInfo(place)) for place in _PLACES.split() for month in (1, 7)]
    offsets = {str(moment.tzname()).lower(): moment.utcoffset() or timedelta() for moment in moments}
    return offsets | dict.fromkeys(("utc", "ut", "z"), timedelta())
