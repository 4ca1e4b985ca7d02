"""A user's changes to a search between its rounds. All of them are judged on validation folds alone."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from sqlglot import exp

from relforge.agents.roles import Trial
from relforge.engines import open_engine
from relforge.errors import QueryError
from relforge.features.edit import narrow
from relforge.features.feature import ENTITY, Feature
from relforge.features.rewrite import base_tables, parse
from relforge.features.values import fingerprint
from relforge.graph.acceptance import judge
from relforge.graph.state import kept_steps
from relforge.runs import records
from relforge.runs.search import Search
from relforge.settings import Settings
from relforge.tasks.examples import Examples
from relforge.tasks.prepare import prepare
from relforge.tasks.task import Task
from relforge.tools.workbench import Steps

DROPPED = "The user dropped it."


def current_steps(search: Search) -> list[list[Feature]]:
    """The kept features; before any round, the entity's own table."""
    return kept_steps(search.state) or [search.bench.library.baseline()]


def go_on(search: Search, rounds: int | None = None, hint: str = "", free: bool = False) -> None:
    """More rounds, from which nothing that the user dropped comes back."""
    _outdate(search)
    search.more(rounds, hint, free)
    drop(search, [])


def offer(search: Search, features: list[Feature]) -> list[Trial]:
    """Judge features as a generator's, and keep those that help, even if the user dropped them earlier."""
    search.halt()
    verdict = judge(search.bench, search.state["round"], current_steps(search), features)
    _store(search, verdict.steps, verdict.trials)
    back = _fingerprints(search, [trial.feature for trial in verdict.trials if trial.outcome == "kept"])
    undone = [trial.model_dump() for trial in _dropped(search) if _fingerprints(search, [trial.feature]) & back]
    search.amend(trials=[trial for trial in search.state["trials"] if trial not in undone])
    return verdict.trials


def untried(search: Search, wanted: Callable[[str], bool]) -> list[Feature]:
    """The library's columns that the search does not hold, and whose meaning is `wanted`."""
    bench, steps = search.bench, current_steps(search)
    known = {feature.id for step in steps for feature in step} | {trial.feature.id for trial in _dropped(search)}
    found = []
    for feature in [*bench.library.opening(), *bench.library.expansion(bench.payoffs(steps))]:
        stays = {column: wanted(meaning) for column, meaning in feature.meanings.items()}
        part = _only(feature, stays or {feature.name: wanted(feature.reason)})
        found += [part] if part and not {feature.id, part.id} & known else []
    return found


def drop(search: Search, columns: list[tuple[Feature, str]]) -> None:
    """Remove these columns, those dropped before, and every other with the same values as one of them."""
    search.halt()
    bench, state = search.bench, search.state
    trials = [
        Trial(round=state["round"], feature=narrow(feature, {column: column}), outcome="rejected", error=DROPPED)
        for feature, column in columns
    ]
    if not (prints := _fingerprints(search, [trial.feature for trial in [*_dropped(search), *trials]])):
        return

    def remainder(feature: Feature) -> Feature | None:
        if isinstance(outcome := bench.compute([feature])[feature.id], QueryError):
            return feature
        return _only(feature, {column: fingerprint(values) not in prints for column, values in outcome.items()})

    _store(search, _each(search, remainder), trials)


def hide(search: Search, table: str, column: str) -> Task:
    """Remove what reads a column, and hide it from the task. Close the search, and open it with the task returned."""
    search.halt()
    bench, task = search.bench, search.examples.task
    task = task.model_copy(update={"hide": [*task.hide, f"{table}.{column}"]})

    def reads(feature: Feature) -> bool:
        return _reads(feature.sql, table, column, task.entity)

    def remainder(feature: Feature) -> Feature | None:
        if not reads(feature):
            return feature
        if isinstance(outcome := bench.compute([feature])[feature.id], QueryError):
            return None
        rest = _only(feature, {name: not reads(narrow(feature, {name: name})) for name in outcome})
        return None if rest and reads(rest) else rest

    examples = _prepared(search, task)
    if search.state["steps"]:
        _store(search, _each(search, remainder), [])
    return _adopt(search, examples)


def reveal(search: Search, table: str, column: str) -> Task:
    """Let new features read a column again. Close the search, and open it with the task returned."""
    search.halt()
    task = search.examples.task
    hidden = [name for name in task.hide if name != f"{table}.{column}"]
    examples = _prepared(search, task.model_copy(update={"hide": hidden}))
    return _adopt(search, examples)


def adopt_settings(folder: Path, settings: Settings) -> None:
    """Let the search in `folder` go on with other settings, such as another model."""
    if (path := folder / records.MANIFEST).exists():
        records.write(path, records.read(path, records.Manifest).model_copy(update={"settings": settings}))


def dropped_values(search: Search) -> set[bytes]:
    """The fingerprints of the columns that the user dropped."""
    return _fingerprints(search, [trial.feature for trial in _dropped(search)])


def _prepared(search: Search, task: Task) -> Examples:
    with closing(open_engine(search.bench.timeline.engine.database)) as engine:
        return prepare(engine, task, search.settings.seed, search.examples.visibility)


def _adopt(search: Search, examples: Examples) -> Task:
    _outdate(search)
    changes = {"task": examples.task, "visibility": examples.visibility}
    records.write(search.folder / records.MANIFEST, search.manifest.model_copy(update=changes))
    return examples.task


def _dropped(search: Search) -> list[Trial]:
    return [Trial(**fields) for fields in search.state["trials"] if fields["error"] == DROPPED]


def _fingerprints(search: Search, features: list[Feature]) -> set[bytes]:
    outcomes = [outcome for outcome in search.bench.compute(features).values() if not isinstance(outcome, QueryError)]
    return {fingerprint(values) for outcome in outcomes for values in outcome.values()}


def _each(search: Search, remainder: Callable[[Feature], Feature | None]) -> Steps:
    steps = current_steps(search)
    search.bench.compute([feature for step in steps for feature in step])  # together, so that they share scans
    return [[rest for feature in step if (rest := remainder(feature))] for step in steps]


def _only(feature: Feature, stays: dict[str, bool]) -> Feature | None:
    if all(stays.values()):
        return feature
    names = {column: column for column in stays if stays[column]}
    return narrow(feature, names) if names else None


def _reads(sql: str, table: str, column: str, entity: str) -> bool:
    """Errs towards yes: a name that is not tied to another stored table counts."""
    query = parse(sql)
    sources = {(source.alias_or_name.lower(), source.name.lower()) for source in base_tables(query)}
    sources.add((ENTITY, entity.lower()))
    own = {alias for alias, name in sources if name == table.lower()}
    others = {alias for alias, _ in sources} - own
    named = {found.table.lower() for found in query.find_all(exp.Column) if found.name.lower() == column.lower()}
    joined = {key.name.lower() for join in query.find_all(exp.Join) for key in join.args.get("using") or []}
    return bool(own and (named - others or column.lower() in joined))


def _store(search: Search, steps: Steps, trials: list[Trial]) -> None:
    """The latest round's score becomes that of `steps`."""
    state, evaluate = search.state, search.bench.evaluate
    plain = [[feature.model_dump() for feature in step] for step in steps]
    scores = [*state["scores"][:-1], evaluate(steps).score] if state["round"] else [evaluate(steps[:1]).score]
    if plain != state["steps"]:
        _outdate(search)
    search.amend(steps=plain, scores=scores, trials=state["trials"] + [trial.model_dump() for trial in trials])


def _outdate(search: Search) -> None:
    """A folder with a result counts as finished, and its model no longer matches the search."""
    (search.folder / records.RESULT).unlink(missing_ok=True)
