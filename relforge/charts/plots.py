"""Line, scatter and bar plots."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from relforge.charts.axis import Axis, Scale
from relforge.charts.svg import CHARACTER_WIDTH, COLOURS, GRID, INK, MUTED, drawing, element, text

LINE_HEIGHT = 16
CROWD = 100
"""More points than this are drawn small and faint."""


@dataclass(frozen=True)
class Series:
    """Points that are not finite are left out, and break a line. A series without a name is not in the legend."""

    name: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "points", "both", "dashed", "bars"] = "line"
    """`both` is a line with points, `dashed` a grey reference line, and `bars` stand one unit of x apart."""
    tips: Sequence[str] = ()
    """What each point says on hover."""
    colour: str | None = None


def plot(title: str, series: Sequence[Series], x: Axis, y: Axis, width: int = 340, height: int = 240) -> str:
    """The `title` is for screen readers. A legend adds to the height."""
    free = iter(COLOURS * len(series))
    colours = [one.colour or (MUTED if one.style == "dashed" else next(free)) for one in series]
    legend, top = _legend(series, colours, width)
    bottom = top + height - 26 - LINE_HEIGHT * bool(x.label)
    up = Scale(y, np.concatenate([[], *(np.ravel(one.y) for one in series)]), bottom, top)
    levels = up.ticks(max(5, height // 45))
    left = 14 + LINE_HEIGHT * bool(y.label) + CHARACTER_WIDTH * min(16, max((len(n) for _, n in levels), default=0))
    along = Scale(x, np.concatenate([[], *(np.ravel(one.x) for one in series)]), left, width - 16)
    parts = [*legend, *_frame(along, up, levels, along.ticks(max(3, width // 65)))]
    for one, colour in zip(series, colours, strict=True):
        parts += _marks(one, colour, along, up)
    return drawing(title, width, top + height - 4, parts)


def _legend(series: Sequence[Series], colours: list[str], width: int) -> tuple[list[str], float]:
    """Its elements, and where the plot begins below it."""
    parts, x, y = [], 0.0, 0
    for one, colour in zip(series, colours, strict=True):
        if not one.name:
            continue
        needed = min(width, 28 + CHARACTER_WIDTH * len(one.name))
        if not y or x + needed > width:
            x, y = 0, y + LINE_HEIGHT
        thickness = 2 if one.style == "dashed" else 8
        parts.append(element("rect", x=x, y=y - 8 - thickness / 2, width=10, height=thickness, rx=2, fill=colour))
        parts.append(text(one.name, x + 14, y - 4, width - 28, fill=INK))
        x += needed
    return parts, y + 8


def _frame(along: Scale, up: Scale, levels: list[tuple[float, str]], marks: list[tuple[float, str]]) -> Iterator[str]:
    for level, name in levels:
        yield element("line", x1=along.start, x2=along.end, y1=level, y2=level, stroke=GRID)
        yield text(name, along.start - 6, level + 4, 16 * CHARACTER_WIDTH, "end")
    yield element("line", x1=along.start, x2=along.end, y1=up.start, y2=up.start, stroke=MUTED)
    room = min(np.diff(sorted(mark for mark, _ in marks)), default=along.end - along.start)
    for mark, name in marks:
        yield element("line", x1=mark, x2=mark, y1=up.start, y2=up.start + 4, stroke=MUTED)
        yield text(name, mark, up.start + 16, room, "middle")
    if along.axis.label:
        yield text(along.axis.label, (along.start + along.end) / 2, up.start + 33, along.end - along.start, "middle")
    if up.axis.label:
        yield text(
            up.axis.label, -(up.start + up.end) / 2, 10, up.start - up.end + 16, "middle", transform="rotate(-90)"
        )


def _marks(series: Series, colour: str, along: Scale, up: Scale) -> Iterator[str]:
    xs, ys = along.place(series.x), up.place(series.y)
    tips = series.tips or [""] * len(xs)
    shown = np.flatnonzero(np.isfinite(xs) & np.isfinite(ys)).tolist()
    if series.style == "bars":
        half, base = 0.42 * float(along.place(1) - along.place(0)), float(np.clip(up.place(0), up.end, up.start))
        for i in shown:
            box = {"x": xs[i] - half, "y": min(ys[i], base), "width": 2 * half, "height": abs(ys[i] - base)}
            yield element("rect", tip=tips[i], fill=colour, **box)
        return
    if series.style != "points":
        moves = np.where(np.diff(shown, prepend=-2) == 1, "L", "M")
        path = "".join(f"{move}{xs[i]:.1f} {ys[i]:.1f}" for move, i in zip(moves, shown, strict=True))
        thickness, dashes = (1, "4 3") if series.style == "dashed" else (2, None)
        yield element("path", d=path, fill="none", stroke=colour, stroke_width=thickness, stroke_dasharray=dashes)
    if series.style in ("points", "both"):
        radius, opacity = (2, 0.4) if len(shown) > CROWD else (3, None)
        dots = (element("circle", tip=tips[i], cx=xs[i], cy=ys[i], r=radius) for i in shown)
        yield element("g", *dots, fill=colour, fill_opacity=opacity)
