"""Small charts as SVG text, which serves inline in a page or as a file. All names and labels are escaped."""

from relforge.charts.axis import Axis
from relforge.charts.plots import Series, plot

__all__ = ["Axis", "Series", "plot"]
