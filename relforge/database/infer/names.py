"""What the names of tables and columns suggest. A name only proposes: the values have to agree."""

from functools import lru_cache

from relforge.database.profile import words


def _vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


ID = _vocabulary("id uuid guid pk fk sk key")
CODE = _vocabulary("code cd no nr num nbr number ref sku abbreviation")
LABELS = _vocabulary("name email username slug")
SEQUENCE = _vocabulary("line item seq sequence position step stop version year month week period")
TABLE_PREFIXES = _vocabulary("tbl tb t dim fact fct stg raw dbo public dataset data table master list")
OWN_TABLE_ROLES = _vocabulary("parent manager mgr supervisor boss report reply referrer referred previous prev")
PERSON_ROLES = _vocabulary(
    "by owner author creator assignee assigned buyer seller sender recipient receiver rep reviewer approver requester "
    "follower followee friend editor manager host guest"
)
PEOPLE = _vocabulary("user employee staff person member agent")

DATE_WORDS = _vocabulary("date time timestamp datetime ts dt at on utc day event")
CREATED = _vocabulary("created creation create inserted signup signed registered registration joined opened placed")
BORN = _vocabulary("birth birthday birthdate dateofbirth dob born founded established built")
PLANNED = _vocabulary(
    "due scheduled sched planned expected estimated promised deadline limit required requested eta appointment"
)
RECORDED = _vocabulary("ingested ingestion ingest recorded inserted imported logged")
CALENDAR = _vocabulary("month mon mm week wk quarter qtr")
UPDATED = _vocabulary("updated update modified changed edited")
LATEST = UPDATED | _vocabulary("last latest recent next current synced loaded etl")
ENDED = _vocabulary(
    "end ended closed cancelled canceled deleted churn churned death died expiry expires expiration until terminated"
)

STATE = _vocabulary("status stage active churned deleted closed cancelled canceled tier segment")
REACTIONS = _vocabulary("score view vote upvote downvote like")
RUNNING = REACTIONS - {"score"} | _vocabulary(
    "lifetime ltv clv cumulative ytd reputation karma follower visit login balance point stock spent sold"
)
ELAPSED = _vocabulary("age tenure recency")
TALLY = _vocabulary("count cnt total num n sum score rating avg average")


def _singular(word: str) -> str:
    """One spelling for both numbers, not always the dictionary's: `movie` and `movies` give movy."""
    if word.endswith(("ies", "ie")) and len(word) > 4:
        return word.removesuffix("s")[:-2] + "y"
    if word.endswith(("sses", "xes", "ches", "shes", "tuses")):
        return word[:-2]
    if word.endswith("s") and not word.endswith(("ss", "us")) and len(word) > 2:
        return word[:-1]
    return {"people": "person", "children": "child"}.get(word, word)


@lru_cache(maxsize=1 << 16)
def terms(name: str) -> tuple[str, ...]:
    """The singular words of a name, without the digits that tell roles apart: `GeneID2` gives gene, id."""
    return tuple(_singular(bare) for word in words(name) if (bare := word.rstrip("0123456789")))


@lru_cache(maxsize=1 << 16)
def mentions(name: str, vocabulary: frozenset[str]) -> bool:
    return not vocabulary.isdisjoint((*terms(name), *words(name)))


@lru_cache(maxsize=1 << 16)
def stem(column: str) -> tuple[str, ...]:
    """What a key column identifies: `buyer_user_id` gives buyer, user; `userid` gives user; `id` gives nothing."""
    parts = [term for term in terms(column) if term not in ID and term not in CODE]
    if parts and len(parts) == len(terms(column)) and _ends_in_id(parts[-1]):
        parts[-1] = parts[-1].removesuffix("id").removesuffix("key")
    # A single letter in front stands for the column's own table.
    return tuple(parts[1:] if len(parts) > 1 and len(parts[0]) == 1 else parts)


def _ends_in_id(word: str) -> bool:
    if len(word) > 6 and word.endswith("key"):
        return True
    return len(word) > 4 and word.endswith("id") and not word.endswith(("paid", "valid", "grid", "uid", "oid", "brid"))


@lru_cache(maxsize=1 << 16)
def is_id(column: str) -> bool:
    parts = terms(column)
    return bool(parts) and (parts[-1] in ID or parts[0] in ID or _ends_in_id(parts[-1]))


def is_code(column: str) -> bool:
    return not CODE.isdisjoint(terms(column)[-1:])


def is_role(column: str) -> bool:
    """`created_by`, `reports_to` or `manager`: a reference without `id` in its name."""
    parts = terms(column)
    return parts[-1:] in (("by",), ("to",)) or (len(parts) == 1 and parts[0] in OWN_TABLE_ROLES | PERSON_ROLES)


@lru_cache(maxsize=1 << 12)
def subject(table: str) -> tuple[str, ...]:
    """What a table's rows are: `sales.dim_customers` gives customer."""
    parts = terms(table.rpartition(".")[2])
    return tuple(term for term in parts if term not in TABLE_PREFIXES) or parts


def likeness(column: str, table: str) -> int:
    """How clearly a column is named after a table: 3 exactly, 2 with a role or prefix, 1 abbreviated, else 0."""
    said, meant = stem(column), subject(table)
    if not (said and meant):
        return 0
    whole = "".join(meant)
    if "".join(said) in (whole, whole + "s") or "".join(said) + "e" == whole or "".join(said) == whole + "e":
        return 3
    if said[-len(meant) :] == meant or meant[-len(said) :] == said:
        return 2
    if len(said[-1]) >= 3 and meant[-1].startswith(said[-1]):
        return 1
    return 0


def is_past(column: str) -> bool:
    """`closed_at` or `end_time`: the date of something that has happened."""
    is_participle = any(len(word) > 4 and word.endswith("ed") for word in words(column))
    return mentions(column, ENDED | {"actual", "paid"}) or (is_participle and not mentions(column, PLANNED))


def is_tally(column: str) -> bool:
    return mentions(column, RUNNING | TALLY) or terms(column)[:2] == ("number", "of")


def is_latest_value(column: str) -> bool:
    """`last_order_amount` or `current_plan`, but not `last_name` or `card_last4`."""
    return terms(column)[:1] in (("last",), ("latest",), ("current",)) and terms(column)[1:] not in ((), ("name",))
