from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from relforge.charts import Axis, Series, plot
from relforge.charts.axis import Scale
from relforge.charts.diagram import Arrow, Box, draw
from relforge.runs.curves import Confusion, Curves


def found(svg, tag):
    return ElementTree.fromstring(svg).findall(f".//{{*}}{tag}")


@pytest.mark.parametrize(
    ("axis", "values", "names"),
    [
        (Axis(limits=(0, 1), percent=True), [], ["0%", "20%", "40%", "60%", "80%", "100%"]),
        (Axis(), [0, 3e6, np.nan], ["0", "1M", "2M", "3M"]),
        (Axis(log=True), [0, 1, 1000], ["1", "10", "100", "1000"]),
        (Axis(), [0, 0], ["-1", "-0.5", "0", "0.5", "1"]),
    ],
)
def test_ticks_are_round_numbers(axis, values, names):
    assert [name for _, name in Scale(axis, values, 0, 100).ticks(5)] == names


def test_a_plot_is_xml_whatever_its_names_and_skips_missing_points():
    name = "<b>&\x00"
    svg = plot(name, [Series(name, [1, 2, 3, 4], [1, np.nan, 3, 9], "both", [name] * 4)], Axis(name), Axis(name))
    heights = [float(dot.get("cy")) for dot in found(svg, "circle")]
    assert len(heights) == 3
    assert (heights[0] - heights[2]) / (heights[0] - heights[1]) == pytest.approx(4, rel=0.01)
    assert found(svg, "path")[0].get("d").count("M") == 2
    assert "<b>&\ufffd" in [text.text for text in found(svg, "text")]


def test_a_diagram_has_room_for_loops_and_for_boxes_that_nothing_links():
    arrows = [Arrow(start, end, "key", True) for start, end in ("aa", "ba", "ca", "bc")]
    svg = draw("tables", [Box(name, "") for name in "abcd"], arrows)
    a, b, c, d = ((float(box.get("x")), float(box.get("y"))) for box in found(svg, "rect"))
    assert a[0] < b[0] == c[0] < d[0] < float(ElementTree.fromstring(svg).get("width"))
    assert b[1] != c[1]


def test_curves_agree_with_the_rows():
    random = np.random.default_rng(0)
    predicted = random.random(5000).round(2)
    observed = random.random(5000) < predicted
    curves = Curves.of(predicted, observed, is_class=True)
    false, true = np.array(curves.roc).T
    assert np.trapezoid(true, false) == pytest.approx(roc_auc_score(observed, predicted), abs=0.002)
    assert np.abs(np.diff(curves.calibration)).max() < 0.06
    share, rate = curves.top[0]
    assert rate == pytest.approx(observed[np.argsort(-predicted)[: round(share * 5000)]].mean())


def test_the_order_of_tied_rows_is_no_skill():
    curves = Curves.of(np.full(100, 0.3), np.arange(100) < 20, is_class=True)
    assert (curves.roc, curves.top) == ([(0, 0), (1, 1)], [(1, 0.2)])


def test_rare_classes_are_counted_together():
    labels = np.repeat(np.arange(10), np.arange(1, 11))
    confusion = Confusion.of(np.full(len(labels), 9), labels, 10)
    assert confusion.names(list("abcdefghij")) == [*"jihgfedc", "(others)"]
    assert [row[0] for row in confusion.counts] == [10, 9, 8, 7, 6, 5, 4, 3, 3]
