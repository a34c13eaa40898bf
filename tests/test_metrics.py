import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import generate_latest

from streamer.metrics import Histogram
from tests.support.tools import ROOT

BUCKETS = (0.5, 1, 2)


@given(st.lists(st.sampled_from(BUCKETS) | st.floats(0, 5)))
def test_observing_many_equals_observing_each(values):
    many, each = (Histogram("seconds", "", buckets=BUCKETS, registry=None) for _ in range(2))
    many.observe_many(values)
    for value in values:
        each.observe(value)
    got, expected = ([sample.value for sample in one.collect()[0].samples] for one in (many, each))
    assert got == pytest.approx(expected)


def test_the_docs_list_every_metric_and_no_other():
    declared = re.findall(r"# TYPE streamer_(\w+)", generate_latest().decode())
    table = (ROOT / "docs/operations.md").read_text().split("## Metrics")[1]
    assert sorted(re.findall(r"^\| `(\w+)`", table, re.M)) == sorted(declared)
