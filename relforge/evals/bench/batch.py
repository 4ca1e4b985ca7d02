"""Decide which jobs a results folder still lacks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from filelock import FileLock, Timeout

from relforge.errors import InputError
from relforge.evals.bench.cases import Case
from relforge.evals.bench.job import RUN, Job
from relforge.evals.bench.methods import make_method, method_settings
from relforge.evals.bench.outcomes import JOBS, Outcome, read_outcomes
from relforge.llm.provider import Provider
from relforge.settings import Settings

# These bound a job's cost or say where its replies come from, which each outcome states for itself.
INCIDENTAL = {"seed", "replay", "llm_timeout", "memory_limit", "query_timeout"}


def plan(cases: Sequence[Case], specs: Sequence[str], seeds: int, settings: Settings, results: Path) -> list[Job]:
    """Every job, first seeds and splits first, so that a batch that is cut short has compared all its methods.

    `settings.replay` is an earlier results folder.
    """
    methods = {spec: make_method(spec) for spec in specs}
    chosen = {spec: method_settings(spec, method, settings) for spec, method in methods.items()}
    if settings.replay and not (settings.replay / JOBS).is_dir():
        raise InputError(f"{settings.replay} holds no batch to replay. Give the --out of an earlier `relforge bench`.")
    if settings.replay and not any(own.llm for own in chosen.values()):
        raise InputError("A replay needs the model that was recorded. Name it with --llm.")
    if settings.replay and settings.replay.resolve() == results.resolve():
        raise InputError(f"A replay cannot write into {results}, which it reads. Choose another --out.")
    imports = {spec: method.imports + _provider_imports(chosen[spec]) for spec, method in methods.items()}
    prints, jobs = {case.name: case.fingerprint() for case in cases}, []
    places = range(max(len(case.splits) for case in cases))
    for seed, place, case, spec in product(range(seeds), places, cases, methods):
        if place >= len(case.splits):
            continue
        own = chosen[spec]
        changed = own.model_dump(mode="json", exclude=INCIDENTAL, exclude_defaults=True)
        outcome = Outcome(
            task=case.name,
            method=spec,
            split=case.splits[place],
            seed=seed,
            family=methods[spec].family,
            memory="warm" if own.memory_dir else "fresh",
            fingerprints={"task": prints[case.name]} | {name: str(value) for name, value in changed.items()},
            caveats=case.caveats,
        )
        replay = outcome.folder(own.replay) / RUN if own.replay and own.llm else None
        own = own.model_copy(update={"seed": seed, "replay": replay})
        jobs.append(Job(case=case, settings=own, results=results, outcome=outcome, imports=imports[spec]))
    return jobs


def _provider_imports(settings: Settings) -> tuple[str, ...]:
    """The libraries of the models in use. A wrong name or a missing key is refused here, not by every job."""
    providers = [Provider(name, 1, None) for name in [settings.llm, *settings.role_llms.values()] if name]
    if settings.replay:
        return ()
    for provider in providers:
        provider.require_settings()
    return tuple(sorted({f"langchain_{provider.vendor}" for provider in providers}))


def unfinished(jobs: Sequence[Job], results: Path) -> list[Job]:
    """The jobs that are missing or failed. Refuses to put results of other data or settings beside those there."""
    done = [outcome for outcome in read_outcomes(results) if outcome.status == "ok"]
    tasks = {outcome.task: outcome.fingerprints["task"] for outcome in done}
    settings = {(outcome.task, outcome.method): outcome.fingerprints for outcome in done}
    for new in (job.outcome for job in jobs):
        if tasks.get(new.task, new.fingerprints["task"]) != new.fingerprints["task"]:
            raise InputError(f"{new.task} or its data has changed since the results in {results}. Use another --out.")
        old = settings.get((new.task, new.method), new.fingerprints)
        if differing := sorted({name for name, _ in old.items() ^ new.fingerprints.items()}):
            raise InputError(
                f"{results} holds {new.method} on {new.task} with another `{differing[0]}`. "
                "Repeat the earlier settings, or use another --out."
            )
    folders = {outcome.folder(results) for outcome in done}
    return [job for job in jobs if job.folder not in folders]


@contextmanager
def claimed(results: Path) -> Iterator[None]:
    """Hold a folder that is new, empty or that of an earlier batch."""
    if results.exists() and not (results / JOBS).is_dir() and (results.is_file() or any(results.iterdir())):
        raise InputError(f"{results} holds something other than a batch's results. Choose another --out.")
    (results / JOBS).mkdir(parents=True, exist_ok=True)
    lock = FileLock(results / JOBS / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another batch is running in {results}. Wait for it, or stop it.") from None
    try:
        yield
    finally:
        lock.release()
