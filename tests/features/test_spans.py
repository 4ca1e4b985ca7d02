"""Aggregates over stretches of an array, at the edges of floating point."""

import numpy as np
import pyarrow as pa
import pytest

from relforge.features.spans import Series, Spans, Unsuited

LAST_THREE = Spans(np.array([1]), np.array([4]))


def test_a_huge_value_outside_a_span_does_not_blur_it():
    series = Series(pa.array([4e15, 1e-6, None, 2e-6]))
    assert series.sum(LAST_THREE) == pytest.approx([3e-6], rel=1e-8)
    assert (series.count(LAST_THREE), series.max(LAST_THREE)) == ([2], [2e-6])


def test_equal_values_have_no_spread():
    assert Series(pa.array([0.0, 1234567.89, 1234567.89, 1234567.89])).stddevpop(LAST_THREE) == [0]


@pytest.mark.parametrize(
    ("function", "values"),
    [
        ("stddevpop", [0.0, 1e9, 1e9 + 1, 1e9 + 2]),
        ("sum", [0.0, float("inf"), 1.0, 1.0]),
        ("max", [0, 2**53 + 1, 1, 1]),
        ("min", ["a", "b", "c", "d"]),
    ],
)
def test_what_cannot_be_exact_is_left_to_the_engine(function, values):
    with pytest.raises(Unsuited):
        getattr(Series(pa.array(values)), function)(LAST_THREE)
