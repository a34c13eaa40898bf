import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.metrics import Histogram

BUCKETS = (0.5, 1, 2)


@given(st.lists(st.sampled_from(BUCKETS) | st.floats(0, 5)))
def test_observing_many_equals_observing_each(values):
    many, each = (Histogram("seconds", "", buckets=BUCKETS, registry=None) for _ in range(2))
    many.observe_many(values)
    for value in values:
        each.observe(value)
    got, expected = ([sample.value for sample in one.collect()[0].samples] for one in (many, each))
    assert got == pytest.approx(expected)
