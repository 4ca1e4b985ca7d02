"""Queries as a model or a user might write them, on the points where engines disagree."""

OWN = 'FROM "order" AS o WHERE o.customer = entity.Id'
LAST = f"{OWN} ORDER BY o.placed DESC, o.id DESC LIMIT 1"

EVERYWHERE = [
    f"""SELECT o.id % 7 AS a, -o.id // 7 AS b, o.id / 7 AS c, round(o.id / 2) AS d, CAST(o.id / 2 AS INT) AS e,
    round(o.amount / 4, 1) AS f, ln(o.amount) AS g, log(o.amount) AS h, log2(o.amount) AS i, sqrt(o.id) AS j,
    pow(o.amount, 0.3) AS k, ceil(o.delay) AS l, greatest(o.amount, o.delay, NULL) AS m, o.amount / (o.id % 2) AS n,
    sign(o.delay) * abs(o.delay) AS p, o.gift AS q, o.gift = 1 AS r, o.gift IS DISTINCT FROM entity.member AS s,
    if(o.amount BETWEEN 10 AND 40, 'Mid', 'mid') AS t, o.store IN ('a', '7') AS u {LAST}""",
    f"""SELECT date_diff('day', o.placed, $cutoff) AS a, date_diff('hour', o.placed, $cutoff) AS b,
    date_diff('month', o.placed, $cutoff) AS c, date_diff('year', entity.born, o.placed) AS d, dayofweek(o.placed) AS e,
    isodow(o.placed) AS f, date_part('hour', o.placed) AS g, extract(month FROM o.placed) AS h,
    dayofmonth(o.placed) AS i,
    quarter(o.placed) AS j, date_trunc('day', o.placed) AS k, o.placed + INTERVAL 1 MONTH AS l, o.shipped AS m,
    weekday(o.placed) AS n, o.placed > TIMESTAMP '2022-06-01 12:00:00' AS p, o.placed > '2022-06-01' AS q {LAST}""",
    f"""SELECT o.state || '/' || o.id AS a, lower(entity.notes) AS b, length(entity.notes) AS c,
    o.state LIKE 'n_w' AS d,
    o.state ILIKE 'N%' AS e, o.state LIKE '%\\ 1%' AS f, contains(o.state, '${{env') AS g,
    starts_with(o.store, 'a') AS h,
    substr(entity.notes, 2, 3) AS i, left(o.state, 2) AS j, replace(o.state, 'e', 'E') AS k, strpos(o.state, 'E') AS l,
    ends_with(o.store, ' ') AS m, o.store < 'a' AS n, TRY_CAST(o.store AS DOUBLE) AS p, CAST(o.amount AS TEXT) AS q,
    CAST(o.gift AS TEXT) AS r, trim(o.store) AS s, o.state NOT LIKE 'n%' AS t {LAST}""",
    f"""SELECT min(o.store) AS a, max(o.state) AS b, count(DISTINCT o.store) AS c, bool_or(o.gift) AS d,
    bool_and(o.amount > 5) AS e, stddev(o.amount) AS f, var_pop(o.delay) AS g, median(o.id) AS h, avg(o.id) AS i,
    sum(o.gift) AS j, coalesce(avg(o.amount / nullif(o.id % 3, 0)), -1) AS k, max(o.shipped) AS l,
    sum(o.amount) FILTER (WHERE o.placed > $cutoff - INTERVAL 3 MONTH) / count(*) AS m {OWN}""",
    f"SELECT o.amount AS a {OWN} ORDER BY o.store, o.amount DESC NULLS FIRST, o.id LIMIT 1",
    f"""SELECT entity.age / nullif((SELECT avg(c.age) FROM customers AS c WHERE c.zip = entity.zip), 0) AS a,
    (SELECT count(*) {OWN}) AS b""",
]
WITH_LATERAL = [
    f"SELECT EXISTS (SELECT 1 {OWN} AND o.delay > 1) AS a",
    f"SELECT o.store AS a {OWN} GROUP BY o.store ORDER BY count(*) DESC, o.store LIMIT 1",
    f"""WITH gaps AS (SELECT o.amount - lag(o.amount) OVER (ORDER BY o.placed, o.id) AS gap {OWN})
    SELECT avg(abs(gap)) AS a, count_if(gap > 0) AS b FROM gaps""",
]
DUCKDB_ONLY = {
    f"SELECT skewness(o.amount) AS a {OWN}": "skewness",
    f"SELECT coalesce(o.amount / (o.id % 2), 0) AS a {LAST}": "nullif",
    f"SELECT regexp_matches(o.state, '\\w$') AS a {LAST}": "regexp",
}
