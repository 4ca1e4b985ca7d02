"""Whether a forecast is asked at each row's own time or at regular cutoffs, and who exists at those."""

from datetime import timedelta

from relforge.database.sql import equal, literal
from relforge.database.visibility import TIME, Visibility
from relforge.errors import InputError
from relforge.tasks.evaluate import key_list, timed_route
from relforge.tasks.expressions import Aggregate, aggregates
from relforge.tasks.query import parse
from relforge.tasks.record import Record
from relforge.tasks.signs import find_signs
from relforge.tasks.task import Task

FEW_FOLLOWERS = 3


def forecast_rule(record: Record, task: Task) -> Visibility:
    """The record's rule, with `own_time` and `signs` decided."""
    rule, entity = record.visibility, record.visibility.entity
    if task.cutoffs == "own":
        if not record.is_timed(entity):
            raise InputError(
                f"`cutoffs: own` asks at each row's own time, and {entity} has no time. "
                "Set its `time` in schema.yaml, or remove `cutoffs`."
            )
        return rule.model_copy(update={"own_time": True})
    dated = bool(record.schema.tables[entity].time)
    if dated and task.cutoffs:
        return rule
    is_event = record.is_timed(entity) and _is_event(record, task)
    if is_event and not task.cutoffs:
        return rule.model_copy(update={"own_time": True})
    # An event's inherited time is its real one. For others it only says that they did not exist earlier.
    if dated or is_event or record.schema.tables[entity].kind == "items":
        return rule
    return rule.model_copy(update={"signs": find_signs(record.schema, entity)})


def _is_event(record: Record, task: Task) -> bool:
    """Whether the rows that the target reads follow soon after their parent and then stop."""
    asked = aggregates(parse(str(task.predict)))
    if task.where:
        asked += aggregates(parse(task.where))
    ahead = [aggregate for aggregate in asked if aggregate.end.amount > 0]
    outcomes = {timed_route(record, aggregate).joins[0] for aggregate in ahead}
    # A query that looks back at the same rows expects a history, which a row lacks at its own time.
    if any(timed_route(record, aggregate).joins[0] in outcomes for aggregate in asked if aggregate not in ahead):
        return False
    return all(_follows_soon(record, aggregate) for aggregate in ahead)


def _follows_soon(record: Record, aggregate: Aggregate) -> bool:
    route, engine = timed_route(record, aggregate), record.engine
    if not route.descends:
        return False
    end = record.period(route.tables[route.events]).end
    entities = record.view(route.entity)
    # Only the older half has been watched for long enough to show that its rows stop.
    ages = f"SELECT epoch({literal(end)}) - epoch({TIME}) AS v FROM {entities} WHERE {TIME} < {literal(end)}"
    if not (watched := engine.quantiles(ages, [0.5])):
        return False
    source = f"{entities} AS t0"
    for origin, step in route.joins[: route.events]:
        alias = f"t{origin + 1}"
        on = equal(alias, step.link.columns, f"t{origin}", step.link.key)
        source += f" JOIN {record.view(step.table)} AS {alias} ON {on}"
    time = f"t{route.events}.{TIME}"
    source += f" WHERE t0.{TIME} <= {literal(end - timedelta(seconds=watched[0]))} AND {time} > t0.{TIME}"
    if not (delays := engine.quantiles(f"SELECT epoch({time}) - epoch(t0.{TIME}) AS v FROM {source}", [0.8, 0.95])):
        return False
    most, nearly_all = delays
    if nearly_all > watched[0] / 2:
        return False
    # Customers who stay for months of a long history stop too, but leave many rows over many windows.
    counts = f"SELECT count(*) AS n FROM {source} GROUP BY {key_list(record, 't0')}"
    followers = engine.value(f"SELECT avg(n) FROM ({counts})")
    return bool(most <= aggregate.end.longest.total_seconds() or followers < FEW_FOLLOWERS)
