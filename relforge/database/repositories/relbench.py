"""`relbench:NAME`: a RelBench 3 dataset, which the `relbench` package finds and downloads."""

from pathlib import Path
from types import ModuleType
from typing import Any

from relforge.errors import InputError


def package() -> ModuleType:
    try:
        import relbench.submit
    except ImportError:
        raise InputError(
            'RelBench needs its own package. In your checkout of Relforge, run: pip install ".[relbench]"'
        ) from None
    return relbench


def load_dataset(name: str) -> Any:
    """RelBench's dataset for a short name, a hub address or a folder."""
    relbench = package()
    try:
        return relbench.load_dataset(name)
    except Exception as error:  # the hub's client raises those of its HTTP library too
        reason = " ".join(str(error).split())[:200]
        raise InputError(
            f"Cannot load the RelBench dataset {name!r}: {reason} Check the name (`relforge bench --list relbench`) "
            "and the connection, or give the path of a downloaded copy."
        ) from None


def open_relbench(name: str) -> Path:
    return load_dataset(name).dataset_dir
