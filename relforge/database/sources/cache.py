"""Where converted tables live.

Each process works in a folder of its own, which goes when the process does. Tables made from files are also linked
into a shared folder for later runs, so evicting one never takes it from a process that uses it. Beside them lies a
note of the file that they were made from, so that they can go as soon as that file has changed or gone.
"""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from relforge.database.database import files_in_use
from relforge.errors import InputError
from relforge.interrupts import scratch_folders

MAX_BYTES = 10 * 2**30
MAX_AGE_SECONDS = 30 * 86400
# File clocks are coarse: a file this fresh could change again and keep its time stamps.
SETTLE_SECONDS = 2
_handed_over: dict[Path, int] = {}


def cache_folder() -> Path:
    if chosen := os.environ.get("RELFORGE_CACHE"):
        return Path(chosen).expanduser().absolute()
    usual = {"darwin": "Library/Caches", "win32": "AppData/Local"}.get(sys.platform, ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / usual) / "relforge"


def new_file() -> Path:
    """A fresh path that lasts as long as this process."""
    return _workspace(cache_folder(), os.getpid())[0] / f"{uuid.uuid4().hex}.parquet"


def entry_name(file: Path, request: str) -> str | None:
    """The name of what this code makes of the file as it is now, or None while the file may still be changing."""
    stat = file.stat()
    if time.time() - max(stat.st_mtime, stat.st_ctime) < SETTLE_SECONDS:
        return None
    return f"{_state(file)}-{_digest((request, _version()))}.parquet"


def recall(name: str) -> Path | None:
    entry = _entries(cache_folder()) / name
    try:
        os.utime(entry)
        (mine := new_file()).hardlink_to(entry)
    except OSError:
        return None
    return mine


def keep(name: str, file: Path, origin: Path) -> None:
    # Another process may have stored the same table, or evict one while this one looks.
    with suppress(OSError):
        entries = _entries(cache_folder())
        _note_of(entries / name).write_bytes(os.fsencode(origin.resolve()))
        (entries / name).hardlink_to(file)
        size = 0
        stats = {entry: entry.stat() for entry in entries.glob("*.parquet")}
        for entry in sorted(stats, key=lambda entry: -stats[entry].st_mtime):
            size += stats[entry].st_size
            if size > MAX_BYTES or time.time() - stats[entry].st_mtime > MAX_AGE_SECONDS:
                entry.unlink()


def hand_over(files: Iterable[Path]) -> None:
    """These files of this process are no longer a loader's. They may go once no Database lists them."""
    own = [file for file in files if file.is_relative_to(cache_folder())]
    _handed_over.update(dict.fromkeys(own, os.getpid()))


def forget_outdated() -> None:
    """Delete the copies that nothing can use again, since they may hold rows that were erased from their source."""
    for entry in _entries(cache_folder()).glob("*"):
        if not _is_current(entry):
            with suppress(OSError):
                entry.unlink()
    mine = {file for file, process in list(_handed_over.items()) if process == os.getpid()}
    for file in mine - files_in_use():
        _handed_over.pop(file, None)
        with suppress(OSError):
            file.unlink()


def _is_current(entry: Path) -> bool:
    note = _note_of(entry)
    try:
        return _state(Path(os.fsdecode(note.read_bytes()))) == note.stem
    except (OSError, ValueError):
        return False


def _note_of(entry: Path) -> Path:
    """The file that holds the path of the entry's origin. Its name is the state in which that was."""
    return entry.with_name(entry.stem.partition("-")[0] + ".origin")


def _state(file: Path) -> str:
    stat = file.stat()
    return _digest((str(file.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


def _digest(parts: tuple[object, ...]) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _entries(root: Path) -> Path:
    return root / "relforge-tables"


@cache
def _version() -> str:
    code = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(b"".join(code)).hexdigest()


@cache
def _workspace(root: Path, process: int) -> tuple[Path, FileLock]:
    """This process's folder, and the lock that tells others it is in use. Clears away those of dead processes."""
    spaces = root / "relforge-open"
    try:
        for folder in (root, spaces, _entries(root)):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(spaces / "lock"):
            for folder in spaces.glob("process-*"):
                with suppress(Timeout, FileNotFoundError), FileLock(folder / "lock", timeout=0):
                    shutil.rmtree(folder, ignore_errors=True)
            mine = Path(tempfile.mkdtemp(prefix="process-", dir=spaces))
            lock = FileLock(mine / "lock", thread_local=False)
            lock.acquire()
    except OSError as error:
        raise InputError(f"Cannot use the cache {root}: {error.strerror}. Set RELFORGE_CACHE to a folder.") from None
    scratch_folders.add(str(mine))
    atexit.register(lambda: shutil.rmtree(mine, ignore_errors=True) if os.getpid() == process else None)
    return mine, lock
