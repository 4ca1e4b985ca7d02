"""Find the table in the cells of a CSV file or a worksheet."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relforge.database.sources.source import Rows, check_columns, in_batches
from relforge.errors import InputError

HEAD_ROWS = 60
Line = tuple[int, list[str]]
"""A row's number in its file, and its cells."""

_VALUE = re.compile(r"[-+($€£]*\d[\d.,:/ T-]*[)%]?")
_UNIT = re.compile(r"[^\d]{1,12}")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)


def read_grid(lines: Iterable[Line], place: str, ragged: bool = False) -> Rows:
    """The rows below the header, as trimmed text. With `ragged`, a row may end early, as a worksheet's do."""
    filled = (line for line in lines if "".join(line[1]).strip())
    head = [(number, [cell.strip() for cell in cells]) for number, cells in islice(filled, HEAD_ROWS)]
    if not head:
        raise InputError(f"{place} is empty. Export it again with its header row, or leave it out.")
    start = _header_position([cells for _, cells in head])
    (number, header), body = head[start], head[start + 1 :]
    notices = [f"{place}: the header is in row {number}; what stands above it was skipped."] if start else []
    if _VALUE.fullmatch(next(cell for cell in header if cell)):
        raise InputError(f"{place}: row {number} holds values, not names. Add a header row of column names.")
    if _is_units([cells for _, cells in body]):
        notices.append(f"{place}: row {body.pop(0)[0]} holds units and was skipped.")

    kept = sorted(set().union(*(_filled(cells[: len(header)]) for _, cells in [head[start], *body])))
    names = [unicodedata.normalize("NFC", header[i]) or f"unnamed_{i + 1}" for i in kept]
    check_columns(names, place)
    schema, width = pa.schema([(name, pa.string()) for name in names]), kept[-1] + 1

    def convert(chunk: list[Line]) -> pa.Table:
        rows = [line[1] if len(line[1]) == width else _fit(line, width, place, ragged) for line in chunk]
        cells = pc.utf8_trim_whitespace(pa.array(rows, pa.list_(pa.string())).flatten())
        cells = pc.if_else(pc.is_in(cells, pa.array(["", "\\N"])), None, cells)
        columns = [cells.take(np.arange(i, len(cells), width)) for i in range(width)]
        for i in set(range(width)) - set(kept):
            if columns[i].null_count < len(rows):
                raise InputError(f"{place}: column {i + 1} has values but no name in row {number}. Name it.")
        return pa.table([_composed(columns[i]) for i in kept], schema=schema)

    data = (line for line in chain(body, filled) if line[1] != header)
    batches = in_batches(_without_total(data, place, notices), schema, convert)
    return Rows(place, batches, untyped=frozenset(names), notices=notices, is_trimmed=True)


def _filled(cells: list[str]) -> set[int]:
    return {i for i, cell in enumerate(cells) if cell.strip()}


def _header_position(rows: list[list[str]]) -> int:
    """The first row that names the columns which most rows fill. Titles and group names leave gaps."""
    filled = [_filled(cells) for cells in rows]
    wide = [used for used in filled if len(used) > 1]
    if len(wide) < 2 and len(rows[-1]) < 2:
        return 0
    # pandas and R leave the first column, their row index, unnamed.
    usual = {i for i, count in Counter(chain(*wide)).items() if i and 2 * count > len(wide)}
    candidates = [i for i, used in enumerate(filled) if used - {0}] or [0]
    complete = next((i for i in candidates if usual <= filled[i]), candidates[0])
    return candidates[0] if any(_VALUE.fullmatch(cell) for cell in rows[complete]) else complete


def _is_units(rows: list[list[str]]) -> bool:
    if len(rows) < 2 or rows[0][0]:
        return False
    return all(
        _UNIT.fullmatch(rows[0][i])
        and (below := [cell for cells in rows[1:] for cell in cells[i : i + 1] if cell])
        and all(_VALUE.fullmatch(cell) for cell in below)
        for i in _filled(rows[0])
    )


def _without_total(lines: Iterator[Line], place: str, notices: list[str]) -> Iterator[Line]:
    if (first := next(lines, None)) is None:
        return
    last = first
    for line in lines:
        yield last
        last = line
    label, *figures = [cell.strip() for cell in last[1] if cell.strip()]
    out_of_place = _filled(first[1]) - _filled(last[1]) or _VALUE.fullmatch(first[1][min(_filled(first[1]))])
    if _TOTAL.fullmatch(label) and out_of_place and all(_VALUE.fullmatch(figure) for figure in figures):
        notices.append(f"{place}: row {last[0]} holds totals and was skipped.")
    else:
        yield last


def _fit(line: Line, width: int, place: str, ragged: bool) -> list[str]:
    number, cells = line
    if "".join(cells[width:]).strip() or (len(cells) < width and not ragged):
        raise InputError(
            f"{place}: row {number} (starting {cells[0][:30]!r}) has {len(cells)} fields, but the header has {width}. "
            "Fix or remove the row; a value that contains the separator needs double quotes."
        )
    return cells[:width] + [""] * (width - len(cells))


def _composed(text: pa.Array) -> pa.Array:
    """An accent is one character or two, depending on the system that saved it, and pasted text has no-break spaces."""
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    cells = pc.replace_substring(text, "\u00a0", " ").to_pylist()
    return pa.array([cell and unicodedata.normalize("NFC", cell) for cell in cells], pa.string())
