"""SVG elements. Text reaches a chart only through here, escaped."""

import re
from functools import lru_cache
from html import escape

INK, MUTED, GRID = "#1c2430", "#667085", "#e4e7ec"
COLOURS = ("#2563c9", "#e07b1a", "#1a9470", "#b44ba6", "#d1453b", "#56b4e9", "#8a6d3b", "#344054")
CHARACTER_WIDTH = 6.3
"""About that of the charts' font. SVG cannot wrap or measure text by itself."""
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def element(tag: str, *children: str, tip: str = "", **attributes: object) -> str:
    """`children` are elements, `tip` shows on hover, and an underscore in an attribute's name is a hyphen."""
    listed = "".join(
        [f' {name.replace("_", "-")}="{_value(value)}"' for name, value in attributes.items() if value is not None]
    )
    title = f"<title>{_inert(tip)}</title>" if tip else ""
    return f"<{tag}{listed}>{title}{''.join(children)}</{tag}>"


def text(words: str, x: float, y: float, room: float = 1000, anchor: str | None = None, **attributes: object) -> str:
    """Cut to the width `room`, with the whole of it on hover."""
    most = max(2, int(room / CHARACTER_WIDTH))
    shown, tip = (words, "") if len(words) <= most else (words[: most - 1] + "…", words[:500])
    return element("text", _inert(shown), tip=tip, x=x, y=y, text_anchor=anchor, **attributes)


def drawing(title: str, width: float, height: float, parts: list[str]) -> str:
    size = {"width": round(width), "height": round(height), "viewBox": f"0 0 {round(width)} {round(height)}"}
    look = {"font_family": "system-ui, sans-serif", "font_size": 11, "fill": MUTED}
    return element(
        "svg", *parts, tip="", xmlns="http://www.w3.org/2000/svg", role="img", aria_label=title, **size, **look
    )


def _value(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else _inert(str(value))


@lru_cache(4096)
def _inert(words: str) -> str:
    return escape(_NOT_XML.sub("\ufffd", words))
