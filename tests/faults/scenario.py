"""One small run with library rounds, parallel generators and tools, whose model always answers a request alike."""

import json

from tests.agents import club
from tests.provider_server import call

SETTINGS = {"llm": "openai:any", "instances": 2, "rounds": 1}


def _generator(request):
    if request.results:
        return call("answer", keep=["coded"], features=[club.filler(int("mechanism:" in request.text))])
    return call("validate_features", features=[club.feature("coded", club.PLANTED)])


SCRIPT = club.team(_generator)


def run(source, out, script=SCRIPT, **settings):
    return club.run(script, out, source=source, **SETTINGS | settings)


def command(source, out, *more):
    options = [f"--{name}={value}" for name, value in SETTINGS.items()]
    return ["run", str(source), "--predict", club.TASK, "--out", str(out), *options, *more]


def paid(folder):
    log = folder / "exchanges.jsonl"
    return log.read_text().count("\n") if log.exists() else 0


def outcome(folder):
    """Everything about a finished run that a stop must not change."""
    result = json.loads((folder / "result.json").read_text())
    files = [(folder / name).read_bytes() for name in ("trials.jsonl", "features.sql", "predictions.parquet")]
    return {key: result[key] for key in ("val", "test", "round_scores", "stopped", "llm")}, files
