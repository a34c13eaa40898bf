from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.web.charts import Line, line_chart
from streamer.web.readings import Reading, Span

numbers = st.floats(-1e12, 1e12) | st.sampled_from([None, float("nan"), float("inf")])


@given(st.lists(st.tuples(numbers, numbers, numbers), max_size=8))
def test_any_points_stay_inside_the_picture(rows):
    x, y, edge = ([row[column] for row in rows] for column in range(3))
    figure = ElementTree.fromstring(line_chart("<", [Line("<b>", x, y, band=(y, edge))], height=100))
    for shape in [*figure.iter("polyline"), *figure.iter("polygon")]:
        for point in shape.get("points").split():
            across, down = map(float, point.split(","))
            assert 0 <= across <= 380 and 0 <= down <= 100
    assert "<b>" in "".join(figure.find("figcaption").itertext())


def test_a_span_counts_only_what_happened_within_it():
    start = Reading(10, 500, {"1.0": 90, "2.0": 90, "+Inf": 90}, {"m": 50}, {"m": 50}, {})
    end = Reading(20, 800, {"1.0": 140, "2.0": 180, "+Inf": 190}, {"m": 150}, {"m": 75}, {"m": 80})
    span = Span(start, end)
    assert (span.rate, span.accuracy("m"), span.coverage("m"), span.accuracy("other")) == (
        30,
        0.25,
        0.8,
        None,
    )
    assert [span.latency(level) for level in (0.25, 0.7, 0.99)] == pytest.approx([0.5, 1.5, 2])
    assert Span(end, end).latency(0.5) is None
