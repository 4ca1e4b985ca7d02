"""A run's reasons not to trust it, as sentences that say what was seen and what to check."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from relforge.database.links import link_facts
from relforge.features.library.simple import own_past
from relforge.ml import checks
from relforge.ml.checks import Scored
from relforge.ml.training import Design
from relforge.runs.final import Final
from relforge.runs.needs import needed_columns
from relforge.runs.records import KeptFeatures, Manifest
from relforge.runs.search import Search
from relforge.runs.sources import column_sources

MANY_ORPHANS, MANY_NOT_IN_A_CATALOGUE = 0.1, 0.25
"""Deleted parents and test accounts leave a few in most databases."""
MOST_OF_THE_GAIN = 0.5


def find_alarms(search: Search, final: Final, val: Scored, test: Scored, past: Scored | None) -> list[str]:
    """`past` is as in `checks.near_perfect`."""
    folds = _on_folds(final.design, test.constant)
    no_lift = checks.no_lift(test, folds)
    alarms = [
        checks.near_perfect(test, folds, past),
        None if no_lift else doubtful_gain(final.features, search.manifest, search.examples.doubts),
        no_lift,
        checks.far_from_validation(test, val),
        checks.off_level(test, search.examples.classes),
        *_orphans(search, final.features),
    ]
    return [alarm for alarm in alarms if alarm]


def doubtful_gain(features: KeptFeatures, manifest: Manifest, doubts: dict[str, str]) -> str | None:
    """`doubts` is as in `Examples`."""
    if not doubts:
        return None
    sources = {name: read for query in features.queries for name, read in column_sources(query, manifest).items()}
    doubted, by_doubt = 0.0, Counter[str]()
    for column in features.columns:
        if reads := sorted(sources[column.name] & set(doubts)):
            doubted += column.importance
            by_doubt.update(dict.fromkeys(reads, column.importance))
    total = sum(column.importance for column in features.columns)
    if doubted <= MOST_OF_THE_GAIN * total:
        return None
    named = [f"{name.removesuffix('.*')} ({doubts[name].rstrip('.')})" for name, _ in by_doubt.most_common(3)]
    return (
        f"{doubted / total:.0%} of the model's gain rests on data whose time is in doubt: {', '.join(named)}. "
        "Check that it was known at each cutoff. If it was not, give its time in schema.yaml or hide it."
    )


def _on_folds(design: Design, constant: np.ndarray) -> Scored:
    evaluation = design.evaluation
    predictions = evaluation.target.predictions(np.concatenate(evaluation.raw))
    return Scored.of(design, np.concatenate(evaluation.labels), predictions, constant)


def _orphans(search: Search, features: KeptFeatures) -> Iterator[str]:
    bench = search.bench
    # A forecast's own past follows the same keys as its label.
    needed = needed_columns(search.manifest, [*features.queries, *own_past(bench.library.catalog)], with_where=True)
    for link in bench.timeline.schema.relationships:
        if link.parent not in needed or not set(link.columns) <= needed.get(link.child, set()):
            continue
        facts = link_facts(bench.timeline, link)
        keyed = facts.links + facts.orphans
        # A row that its catalogue lacks only loses some details, while an event without its subject counts for nobody.
        is_catalogue = link.parent != search.manifest.visibility.entity and not bench.timeline.is_timed(link.parent)
        if facts.orphans > (MANY_NOT_IN_A_CATALOGUE if is_catalogue else MANY_ORPHANS) * keyed:
            yield (
                f"{facts.orphans / keyed:.0%} of the keys in {link.child}.{'+'.join(link.columns)} match no row of "
                f"{link.parent}, so the labels and features that follow that key miss those {facts.orphans:,} orphan "
                f"rows. Check that {link.parent} is complete and that both tables write the key alike."
            )
