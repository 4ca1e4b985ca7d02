"""`relforge run`: search for features and fit a model."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from relforge.cli.export import DIALECTS
from relforge.cli.sources import add_engine_arguments, add_source_arguments, open_source


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("run", help="find features for a task, fit a model and score it")
    add_source_arguments(parser)
    add_engine_arguments(parser)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--task", metavar="FILE", type=Path, help="a task.yaml")
    task.add_argument("--predict", metavar="QUERY", help='e.g. "COUNT(orders.*, 0, 30, days) = 0 FOR EACH customers"')
    task.add_argument("--ask", metavar="TEXT", help="a question in plain language, which the model turns into a query")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="a new folder for the run")
    parser.add_argument("--split", metavar="COLUMN", help="the labels column that holds train, val and test")
    parser.add_argument("--resume", action="store_true", help="go on with the run in --out")
    add_model_arguments(parser)
    add_search_arguments(parser)
    parser.set_defaults(handler=_run)


def add_model_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("language model", argument_default=SUPPRESS)
    group.add_argument(
        "--llm", metavar="PROVIDER:MODEL", help="openai:NAME or anthropic:NAME (default: RELFORGE_LLM, or none)"
    )
    group.add_argument(
        "--role-llm",
        dest="role_llms",
        metavar="ROLE=PROVIDER:MODEL",
        type=_pair,
        action="append",
        help="another model for schema, generator, generator-N, filter or feedback",
    )
    group.add_argument("--llm-timeout", metavar="S", type=float, help="seconds to wait for one reply (default: 120)")
    group.add_argument("--share", choices=("schema", "stats", "rows"), help="what a model may be sent (default: stats)")
    group.add_argument("--token-budget", metavar="N", type=int, help="end the search after this many tokens")


def add_search_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("search", argument_default=SUPPRESS)
    group.add_argument("--preset", choices=("default", "paper"), help="paper is ReFuGe as published")
    group.add_argument(
        "--rdl",
        choices=("linear-sage", "resnet-sage", "dbformer"),
        help="also train this graph model, and blend it in if it helps (needs the rdl extra)",
    )
    group.add_argument("--target-dialect", choices=DIALECTS, help="keep only features that can be exported to it")
    group.add_argument("--seed", metavar="N", type=int)
    group.add_argument("--time-budget", metavar="S", type=float, help="finish within this many seconds")
    group.add_argument("--memory-limit", metavar="GB", type=float, help="stay within this much memory")
    group.add_argument(
        "--memory-dir", metavar="DIR", type=Path, help="share feedback with other runs through this folder"
    )
    group.add_argument("--instances", metavar="N", type=int, help="generators in each round (default: 3)")
    group.add_argument(
        "--rounds", metavar="N", type=int, help="at most, for each of the built-in and model-backed agents (default: 3)"
    )
    group.add_argument("--query-timeout", metavar="S", type=float, help="for one model-written query (default: 30)")
    group.add_argument("--replay", metavar="DIR", type=Path, help="answer from that run's recorded replies")
    for step in ("schema-selection", "reasoning-filter", "feedback"):
        group.add_argument(
            f"--no-{step}", dest=step.replace("-", "_"), action="store_false", help="leave this step out"
        )


def chosen_settings(args: Namespace) -> dict[str, Any]:
    """The settings that were given, under the names of `Settings`."""
    from relforge.settings import Settings

    given = {name: value for name, value in vars(args).items() if name in Settings.model_fields}
    return given | {"role_llms": dict(given.get("role_llms", ()))}


def _pair(text: str) -> tuple[str, str]:
    role, equals, model = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} should look like generator=openai:NAME")
    return role, model


def _run(args: Namespace) -> None:
    from relforge.cli.display import live_progress, show_run
    from relforge.runs.folder import check_free
    from relforge.runs.start import run
    from relforge.tasks.task import Task

    check_free(args.out, args.resume)
    task = (
        Task.load(args.task)
        if args.task
        else None
        if args.predict is None
        else Task.parse(args.predict, on=args.source)
    )
    database = open_source(args, task)
    with live_progress() as progress:
        finished = run(
            database,
            task,
            args.out,
            ask=args.ask,
            allow=args.allow,
            split=args.split,
            resume=args.resume,
            progress=progress,
            began=args.began,
            **chosen_settings(args),
        )
    show_run(finished)
