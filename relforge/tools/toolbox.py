"""Which tools a generator gets. To add one, decorate a function with `desk.tool` and list it here."""

from relforge.llm import Tool
from relforge.ml.rdl.settings import has_extra
from relforge.tools.desk import Desk
from relforge.tools.exploration import describe_table, query_aggregates, query_rows, unused_tables, weak_spots
from relforge.tools.graph_model import graph_model
from relforge.tools.proposals import try_features, validate_features


def generator_tools(desk: Desk) -> list[Tool]:
    settings, timeline = desk.bench.settings, desk.bench.timeline
    has_graph = bool(timeline.relationships) and timeline.engine.database.engine == "duckdb"
    offered = [
        (describe_table, True),
        (query_aggregates, settings.share == "stats"),
        (query_rows, settings.share == "rows"),
        (try_features, True),
        (validate_features, True),
        (weak_spots, settings.feedback and settings.share != "schema"),
        (unused_tables, settings.feedback),
        (graph_model, settings.feedback and has_graph and has_extra()),
    ]
    return [make(desk) for make, is_offered in offered if is_offered]
