"""Notice a finished run's file that was cut short or changed. LightGBM aborts the process on such a model."""

from collections.abc import Iterable
from pathlib import Path

import xxhash
from pydantic import BaseModel

from relforge.runs import records

CHECKSUMS = "checksums.json"


class _Checksums(BaseModel):
    files: dict[str, str]


def write_checksums(folder: Path, patterns: Iterable[str]) -> None:
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    files = {path.relative_to(folder).as_posix(): _checksum(path) for path in paths}
    records.write(folder / CHECKSUMS, _Checksums(files=files))


def verify(folder: Path, prefix: str = "") -> None:
    """Raise InputError unless each file whose name starts with `prefix` is as it was written."""
    for name, checksum in records.read(folder / CHECKSUMS, _Checksums).files.items():
        if name.startswith(prefix) and not ((folder / name).is_file() and _checksum(folder / name) == checksum):
            raise records.damaged(folder / name)


def _checksum(path: Path) -> str:
    return xxhash.xxh3_64_hexdigest(path.read_bytes())
