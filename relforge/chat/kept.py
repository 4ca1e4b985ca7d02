"""The columns that a search has kept, under numbers that stay the same while a task lasts."""

import re
from dataclasses import dataclass

from relforge.chat.answer import Grid
from relforge.chat.faults import Mistake
from relforge.chat.session import Session
from relforge.features.edit import narrow
from relforge.features.feature import Feature
from relforge.features.values import fingerprint
from relforge.runs.steering import current_steps

SHOWN = 8


@dataclass(frozen=True)
class Kept:
    feature: Feature
    column: str
    share: float
    mark: str
    """Of its values, which outlast changes to the query that holds it."""

    @property
    def meaning(self) -> str:
        return meaning(self.feature, self.column)

    @property
    def alone(self) -> Feature:
        return narrow(self.feature, {self.column: self.column})


def meaning(feature: Feature, column: str) -> str:
    """For the user. It may quote cells."""
    if feature.origin != "library":
        return ": ".join(filter(None, (column, feature.reason)))
    return feature.meanings.get(column) or feature.reason or column


def kept_columns(session: Session) -> list[Kept]:
    """Most important first."""
    bench, steps = session.search.bench, current_steps(session.search)
    features, shares = {feature.id: feature for step in steps for feature in step}, bench.evaluate(steps).shares
    kept = []
    for name in sorted(bench.columns(list(features.values())), key=lambda name: -shares.get(name, 0)):
        key, _, column = name.partition(":")
        mark = fingerprint(bench.validator.columns[name]).hex()
        kept.append(Kept(features[key], column, shares.get(name, 0), mark))
    return kept


def listing(session: Session, columns: list[Kept], count: int = SHOWN) -> Grid:
    numbered, sharing, shown = session.saved.numbered, session.sharing(), columns[:count]
    numbered += [column.mark for column in shown if column.mark not in numbered]
    rows = [(numbered.index(column.mark) + 1, column.meaning, f"{column.share:.1%}") for column in shown]
    shareable = [
        f"{number}. {sharing.meaning(column.feature, column.column)}{sharing.figure(f' ({share} of the gain)')}"
        for column, (number, _, share) in zip(shown, rows, strict=True)
    ]
    bars, heads = [column.share for column in shown], ("no.", "the model looks at", "weight")
    return Grid(heads, rows, bars, needs="user", instead="\n".join(["Features, by number:", *shareable]))


def named(session: Session, names: str) -> list[Kept]:
    """By the numbers of any listing, or by the names of written features."""
    columns, numbered, found = kept_columns(session), session.saved.numbered, []
    for name in re.findall(r"[^\s,#]+", names):
        if name.isdecimal():
            matches = [column for column in columns if [column.mark] == numbered[int(name) - 1 : int(name)]]
        else:
            matches = [c for c in columns if c.feature.origin != "library" and name in (c.column, c.feature.name)]
        if not matches:
            raise Mistake(f"The model has no feature {name!r}. Give a number from the list of features (/features).")
        found += matches
    return list({column.mark: column for column in found}.values())


def topic_words(text: str) -> list[str]:
    """The starts of the words that carry meaning, so that `returned` finds `returns`."""
    filler = {"about", "and", "feature", "features", "for", "from", "something", "the", "try", "with"}
    words = [word for word in re.findall(r"[^\W_]+", text.lower()) if word not in filler and len(word) > 2]
    return [re.sub(r"(?<=\w{3})(ing|ed|es|s)$", "", word)[:6] for word in words] or [text.lower()]


def is_about(text: str, words: list[str]) -> bool:
    return all(word in text.lower() for word in words)
