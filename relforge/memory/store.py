"""A log of lessons on disk, searched through Chroma.

Each process keeps its own index in memory and tops it up from the log before a search. A Chroma store on disk cannot
be shared between processes, and an index that is never saved can be neither stale nor damaged.
"""

import threading
import uuid
import weakref
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from filelock import FileLock
from pydantic import BaseModel

from relforge import jsonl
from relforge.errors import InputError
from relforge.memory.embedding import embed
from relforge.memory.lesson import Lesson, Share

BATCH = 1000
SEARCH_WIDTH = 200
"""Candidates taken from the index beyond those asked for, so that near ties fall the same way in every process."""
_OPENNESS = get_args(Share)
_CHROMA = threading.Lock()
"""Chroma's in-memory clients share one system per process, and starting it is not thread-safe."""


class _Start(BaseModel):
    run: str
    lessons: int


class Memory:
    """The lessons in `folder`. Any number of threads and processes may use one folder at once."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot keep memory in {folder}: {error.strerror}. Choose another folder.") from None
        self._log, self._starts = folder / "lessons.jsonl", folder / "starts.jsonl"
        self._writing = FileLock(folder / "lessons.lock")
        self._indexed: set[str] = set()

    def add(self, lessons: Iterable[Lesson]) -> None:
        """Record the lessons whose ids are new."""
        with self._writing:
            known = self._read()
            jsonl.append(self._log, {lesson.id: lesson for lesson in lessons if lesson.id not in known}.values())

    def before(self, run: str) -> set[str]:
        """The ids of the lessons that were here when `run` first asked. A resumed run gets the same answer."""
        with self._writing:
            known = list(self._read())
            counts = {start.run: start.lessons for start in jsonl.read(self._starts, _Start)}
            if run not in counts:
                jsonl.append(self._starts, [_Start(run=run, lessons=len(known))])
        return set(known[: counts.get(run)])

    def recall(
        self, query: str, share: Share, limit: int, wanted: Callable[[Lesson], bool] = lambda lesson: True
    ) -> list[Lesson]:
        """The `wanted` lessons nearest to `query`, best first, among those written under `share` or a stricter one."""
        allowed = _OPENNESS[: _OPENNESS.index(share) + 1]
        lessons = {key: lesson for key, lesson in self._read().items() if lesson.share in allowed and wanted(lesson)}
        if not lessons or limit < 1:
            return []
        with _CHROMA:
            self._index([lesson for key, lesson in lessons.items() if key not in self._indexed])
            found = self._collection.query(
                query_embeddings=[embed(query)],
                ids=list(lessons),
                n_results=min(limit + SEARCH_WIDTH, len(lessons)),
                include=["distances"],
            )
        ranked = sorted(zip((round(distance, 5) for distance in found["distances"][0]), found["ids"][0], strict=True))
        return [lessons[key] for _, key in ranked[:limit]]

    def _read(self) -> dict[str, Lesson]:
        return {lesson.id: lesson for lesson in jsonl.read(self._log, Lesson)}

    def _index(self, lessons: list[Lesson]) -> None:
        for start in range(0, len(lessons), BATCH):
            batch = {lesson.id: embed(lesson.subject) for lesson in lessons[start : start + BATCH]}
            self._collection.add(ids=list(batch), embeddings=list(batch.values()))
            self._indexed.update(batch)

    @cached_property
    def _collection(self) -> Any:
        import chromadb

        # Naming the implementation keeps CHROMA_* variables from sending lessons to a server.
        settings = chromadb.Settings(anonymized_telemetry=False, chroma_api_impl="chromadb.api.rust.RustBindingsAPI")
        client, name = chromadb.EphemeralClient(settings), f"lessons-{uuid.uuid4().hex}"
        weakref.finalize(self, client.delete_collection, name).atexit = False
        return client.create_collection(name, embedding_function=None, configuration={"hnsw": {"space": "cosine"}})
