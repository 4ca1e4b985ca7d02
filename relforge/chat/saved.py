"""Sessions on disk. Nothing heavy is imported here, because the chat reads its session before it shows a prompt."""

import hashlib
import os
import re
import uuid
from datetime import datetime
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel

from relforge.errors import InputError
from relforge.settings import Settings

FILE = "session.json"
HIDDEN = "***"
_PASSWORD = re.compile(r"(://[^\s:/@]*:)\S+(?=@)|(\b(?:password|passwd|pwd)=)[^\s&;]+", re.IGNORECASE)
_OPENNESS = get_args(Settings.model_fields["share"].annotation)


class Origin(BaseModel):
    """The arguments that open a database."""

    source: str
    schema_file: str | None = None
    tables: list[str] | None = None
    allow: list[str] = []

    @property
    def portable(self) -> "Origin":
        """The same from any working folder, and without a password."""
        source = Path(self.source).expanduser()
        return self.model_copy(
            update={
                "source": str(source.resolve()) if os.path.lexists(source) else without_passwords(self.source),
                "schema_file": self.schema_file and str(Path(self.schema_file).expanduser().resolve()),
            }
        )


class Saved(BaseModel):
    """What a session needs to go on. Each search keeps its own state in its run's folder."""

    settings: Settings
    origin: Origin | None = None
    task: dict[str, Any] | None = None
    runs: int = 0
    """How many tasks have been set. The latest has the folder `run-N`."""
    seconds: float = 0
    """Spent working on the task, without the time at the prompt."""
    test_seen: bool = False
    ignored: list[str] = []
    """Columns that no task of this session may read."""
    numbered: list[str] = []
    """The fingerprints of the features that have been listed, in the order of their numbers."""
    messages: list[dict[str, Any]] = []
    tokens: int = 0
    """Of the conversation. A search counts its own."""


def home() -> Path:
    return Path(os.environ.get("RELFORGE_HOME") or "~/.relforge").expanduser().absolute()


def memory_folder(origin: Origin) -> Path:
    return home() / "memory" / hashlib.sha256(origin.portable.source.encode(errors="replace")).hexdigest()[:16]


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(lambda found: (found[1] or found[2]) + HIDDEN, text)


def locate(name: str | None = None, resume: bool = False, origin: Origin | None = None) -> Path:
    """The folder of the named session, of the latest one (about `origin`, if given), or of a new one."""
    sessions = home() / "chats"
    if name:
        if not re.fullmatch(r"\w[\w .-]{0,80}", name):
            raise InputError(f"{name!r} cannot name a session. Use letters, digits and hyphens.")
        return sessions / name
    if not resume:
        return sessions / f"{datetime.now():%Y-%m-%d-%H%M}-{uuid.uuid4().hex[:4]}"
    for file in sorted(sessions.glob(f"*/{FILE}"), key=lambda file: -file.stat().st_mtime):
        if not origin or ((stored := _read(file).origin) and stored.source == origin.portable.source):
            return file.parent
    raise InputError(f"{sessions} holds no chat{' about this database' * bool(origin)}. Leave out --resume.")


def restore(folder: Path, given: dict[str, Any]) -> Saved:
    """The session in `folder`, or a new one. Its models are only ever those that are named now."""
    if not (folder / FILE).exists():
        return Saved(settings=Settings(**given))
    saved = _read(folder / FILE)
    before = saved.settings
    saved.settings = Settings(**dict(before) | {"llm": None, "role_llms": {}} | given)
    if _OPENNESS.index(saved.settings.share) < _OPENNESS.index(before.share):
        raise InputError(f"This chat holds what --share {before.share} allowed. Start a new one for a stricter level.")
    if saved.settings.seed != before.seed:
        raise InputError(f"This chat has --seed {before.seed}. Start a new one for another seed.")
    return saved


def _read(file: Path) -> Saved:
    try:
        return Saved.model_validate_json(file.read_bytes())
    except ValueError:
        raise InputError(f"{file} is damaged. Delete it, or start a new chat; the runs beside it are whole.") from None
