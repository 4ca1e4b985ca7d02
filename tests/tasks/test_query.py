import random

import pytest

from relforge import InputError, Task
from relforge.tasks.evaluate import entities_at, fetch, outcomes
from relforge.tasks.query import QUERY_GUIDE, parse
from relforge.tasks.times import parse_moment
from relforge.tasks.tokens import TOKEN
from tests.tasks.shop import CHURN, timeline

VALID = [
    "COUNT(orders.* WHERE channel IN ('web', 'app') AND NOT total BETWEEN 1 AND 5, 0, 30, days) = 0",
    "SUM(lines.quantity * products.price / 2 WHERE products.kind IS NOT NULL VIA orders, -INF, 1, months)",
    "COALESCE(MAX(orders.total WHERE at > '2023-02-01', 0, 7), 0) >= ABS(-3.5e1) OR country LIKE \"U%\"",
]


def test_the_guides_examples_parse():
    tasks = [Task.parse(line) for line in QUERY_GUIDE.split("Examples:\n")[1].splitlines()]
    assert [task.entity for task in tasks] == ["customers", "customers", "tickets"]


def test_one_line_form_fills_the_fields_and_reads_as_a_sentence():
    task = Task.parse(f"predict {CHURN} where count(orders.*, -90, 0, days) > 0;")
    assert (task.predict, task.entity) == ("COUNT(orders.*, 0, 30, days) = 0", "customers")
    assert task.sentence == (
        "For each row of customers where the number of orders in the last 90 days is over 0, "
        "predict whether the number of orders in the next 30 days is 0."
    )


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("a OR b AND NOT c > 1 + 2 * d", "a OR (b AND (NOT (c > (1 + (2 * d)))))"),
        ("count(DISTINCT t.x,0,30,DAY) == 0", "COUNT_DISTINCT(t.x, 0, 30, days) = 0"),
        ("COUNT(t, \u221290, 0) \u2265 1", "COUNT(t.*, -90, 0, days) >= 1"),
        ("t.x != \u2018a\u2019", "t.x <> 'a'"),
        ("`a b`.2B", '"a b"."2B"'),
        ("not.x = .5", '"not".x = 0.5'),
    ],
)
def test_spellings_and_precedence(typed, plain):
    assert parse(typed) == parse(plain)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("COUNT(orders.*) FOR EACH customers", "ends with its window"),
        ("COUNT(orders.*, 30, 0) FOR EACH customers", "is empty"),
        ("COUNT(orders.*, 0, 30, moons) FOR EACH customers", "'moons' is not a unit"),
        ("COUNT(orders.*, 0, 30, days) = 0", "FOR EACH"),
        ("COUNT(orders.*, -30, 0) FOR EACH customers", "only at the past"),
        (f"{CHURN} WHERE COUNT(orders.*, 0, 30) > 0", "looks past the cutoff"),
        ("CONT(orders.*, 0, 30) FOR EACH customers", "Did you mean 'COUNT'"),
        ("SUM(orders.*, 0, 30) FOR EACH customers", "needs a column"),
        ("orders.Unit Price", "double quotes"),
        ("(" * 41 + "t.x" + ")" * 41, "40 levels"),
        ("t.x" + " + 1" * 41, "40 levels"),
        ("t.x IN (" + "1, " * 4000 + "1)", "limit is 10,000"),
    ],
)
def test_mistakes_are_named(query, message):
    with pytest.raises(InputError, match=message):
        Task.parse(query)


def mutations(count):
    chance = random.Random(0)
    queries = [[found[0] for found in TOKEN.finditer(query)] for query in VALID]
    odd = ["1e999", "9" * 40, "1e30", "0.0001", "'", '"', "\0", "\ud800", "\u0663", "FOR EACH", "NULL", "TRUE", "years"]
    pool = [word for query in queries for word in query] + odd
    for _ in range(count):
        words = chance.choice(queries).copy()
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(words))
            words[at : at + chance.randint(0, 1)] = chance.choices(pool, k=chance.randint(0, 1))
        yield " ".join(words)


def test_fuzzed_queries_run_or_raise_input_error(shop):
    record = timeline(shop, "customers", timed=True)
    rows, ran = entities_at(record, [parse_moment("2023-06-01")]), 0
    for query in dict.fromkeys(mutations(3000)):
        try:
            task = Task.parse(query, entity="customers")
            assert task.sentence
            assert len(fetch(shop, outcomes(record, rows, parse(task.predict)))) == 60
            ran += 1
        except InputError:
            pass
    assert ran > 30
