"""Boxes joined by arrows, in columns by their distance from the first box."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from relforge.charts.svg import COLOURS, GRID, INK, MUTED, drawing, element, text

WIDTH, HEIGHT, COLUMN_GAP, ROW_GAP, LOOP = 168, 56, 150, 18, 36
STRONG, WEAK = COLOURS[0], "#b3bac6"
Point = tuple[float, float]


@dataclass(frozen=True)
class Box:
    name: str
    note: str
    share: float | None = None
    """Fills a bar. A box without one is grey."""


@dataclass(frozen=True)
class Arrow:
    start: str
    end: str
    label: str
    is_strong: bool


def draw(title: str, boxes: Sequence[Box], arrows: Sequence[Arrow]) -> str:
    columns = _columns([box.name for box in boxes], arrows)
    height = max(map(len, columns)) * (HEIGHT + ROW_GAP)
    corners = {
        name: (1.0 + i * (WIDTH + COLUMN_GAP), (j + 0.5) * height / len(column) - HEIGHT / 2)
        for i, column in enumerate(columns)
        for j, name in enumerate(column)
    }
    in_order = sorted(arrows, key=lambda arrow: arrow.is_strong)
    drawn = [_arrow(arrow, corners[arrow.start], corners[arrow.end]) for arrow in in_order]
    parts = [line for line, _ in drawn] + [label for _, label in drawn]
    parts += [_box(box, *corners[box.name], is_first=box is boxes[0]) for box in boxes]
    loops = any({arrow.start, arrow.end} <= set(columns[-1]) for arrow in arrows)
    return drawing(title, len(columns) * (WIDTH + COLUMN_GAP) - COLUMN_GAP * (not loops) + 2, height, parts)


def _columns(names: list[str], arrows: Sequence[Arrow]) -> list[list[str]]:
    """Boxes that no arrow reaches from the first come last."""
    pairs = {frozenset((arrow.start, arrow.end)) for arrow in arrows}
    columns, rest = [names[:1]], names[1:]
    while rest:
        near = [name for known in columns[-1] for name in rest if frozenset((known, name)) in pairs]
        columns.append(list(dict.fromkeys(near)) or rest)
        rest = [name for name in rest if name not in columns[-1]]
    return columns


def _box(box: Box, x: float, y: float, is_first: bool) -> str:
    colour, room = STRONG if is_first or box.share is not None else WEAK, WIDTH - 20
    look: dict[str, Any] = {
        "fill": "#eef4fe" if is_first else "#fff",
        "stroke": colour,
        "stroke_width": 2 if is_first else 1,
    }
    parts = [
        element("rect", x=x, y=y, width=WIDTH, height=HEIGHT, rx=7, **look),
        text(
            box.name,
            x + 10,
            y + 19,
            0.85 * room,
            fill=INK if colour == STRONG else MUTED,
            font_size=13,
            font_weight=600,
        ),
        text(box.note, x + 10, y + 35, room),
    ]
    if box.share is not None:
        for share, fill in ((1, GRID), (min(1, box.share), STRONG)):
            parts.append(element("rect", x=x + 10, y=y + 43, width=room * float(share), height=4, rx=2, fill=fill))
    return "".join(parts)


def _arrow(arrow: Arrow, start: Point, end: Point) -> tuple[str, str]:
    """The line with its head, and the label. Within a column it bends out to the right."""
    (x1, y1), (x2, y2) = (
        (x + WIDTH * (x <= other), y + HEIGHT / 2) for (x, y), (other, _) in ((start, end), (end, start))
    )
    colour = STRONG if arrow.is_strong else WEAK
    halo: dict[str, Any] = {
        "stroke": "#fff",
        "stroke_width": 4,
        "paint_order": "stroke",
        "fill": INK if arrow.is_strong else MUTED,
    }
    if x1 == x2:
        y1, y2 = (y1 + 18, y2 - 18) if y1 <= y2 else (y1 - 18, y2 + 18)
        bend = x1 + LOOP
        label = text(arrow.label, bend - 4, (y1 + y2) / 2 + 4, COLUMN_GAP - LOOP, **halo)
    else:
        bend = (x1 + x2) / 2
        # Lines fan out to the right, so labels are furthest apart there.
        right, level = max((x1, y1), (x2, y2))
        label = text(arrow.label, right - 12, level - 7, COLUMN_GAP - 16, "end", **halo)
    back = 8 if bend > x2 else -8
    path = f"M{x1:.0f} {y1:.0f}C{bend:.0f} {y1:.0f} {bend:.0f} {y2:.0f} {x2 + back:.0f} {y2:.0f}"
    line = element("path", d=path, fill="none", stroke=colour, stroke_width=2 if arrow.is_strong else 1)
    return line + element("path", d=f"M{x2:.0f} {y2:.0f}l{back} -4v8z", fill=colour), label
