"""Tell postal codes, telephone numbers and account numbers from amounts."""

from collections.abc import Mapping, Sequence
from typing import Any

from relforge.database.engine import Engine
from relforge.database.sql import quote

SHORTEST_CODE = 4
LONG_CODE = 9
"""Amounts with this many digits do not all have the same number of them."""
MIN_CODES = 8
POSTAL_WORDS = {"zip", "zipcode", "postal", "postale", "plz", "postleitzahl", "cep", "cp", "postnummer", "pincode"}
AMOUNT_WORDS = {"population", "income", "count", "total", "price", "median", "mean", "avg"}


def holds_codes(engine: Engine, source: str, column: str, words: Sequence[str], stats: Mapping[str, Any]) -> bool:
    """Whether whole numbers are labels. `words` are those of the column's name, and `stats` are from its profile.

    Codes have a fixed number of digits. Amounts can have that too, but then they are round, or lie close together,
    or seldom repeat.
    """
    if not stats["present"] or stats["low"] <= 0 or stats["high"] >= 2**63:
        return False
    width = len(str(int(stats["high"])))
    ceiling = 10**width
    if width < SHORTEST_CODE or stats["low"] < ceiling / 200:
        return False
    if POSTAL_WORDS.intersection(words) and not AMOUNT_WORDS.intersection(words):
        return True
    has_one_width = stats["low"] >= ceiling / 10
    has_lost_zeros = width > SHORTEST_CODE and stats["high"] > 0.8 * ceiling and stats["mean"] > 0.3 * ceiling
    if stats["values"] < MIN_CODES or not (has_one_width or has_lost_zeros):
        return False
    is_long = has_one_width and width >= LONG_CODE
    fills_width = has_one_width and width > SHORTEST_CODE and stats["high"] - stats["low"] > 0.87 * ceiling
    if not (is_long or fills_width) and stats["values"] > 0.6 * stats["present"]:
        return False
    name = quote(column)
    counts = f"SELECT CAST({name} AS BIGINT) AS v, count(*) AS n FROM {source} WHERE {name} IS NOT NULL GROUP BY 1"
    rounded, single, spread = engine.rows(
        "SELECT avg((v % 5 = 0 OR v % 10 = 9)::INT), avg((n = 1)::INT), stddev_samp(CAST(v AS DOUBLE)) "
        f"FROM ({counts}) AS counts"
    )[0]
    is_scattered = single < 0.7 and stats["values"] < spread / 2
    return bool(rounded < 0.8 and (is_long or fills_width or is_scattered))
