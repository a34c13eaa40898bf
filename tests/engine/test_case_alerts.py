"""`overdue` and `unexpected_event`."""

import pytest

from benchmarks.case_alerts import measure
from streamer.events.batch import SECOND, Kind
from streamer.forecast.ngram import NGram
from tests.support.engine import PATIENCE, Replica, alerts_in, events_of


def test_overdue_fires_once_by_event_time_also_across_restarts():
    replica = Replica()
    replica.send(("A", "a", 0))
    assert replica.tick(PATIENCE) == []
    replica.restart()
    [alert] = replica.tick(PATIENCE + 1)
    assert (alert["kind"], alert["case_id"], alert["timestamp"]) == ("overdue", "A", "1970-01-01T00:01:40Z")
    replica.restart()
    assert replica.tick(10_000) == []
    assert alerts_in(replica.send(("A", "b", -5), ("A", "b", 10_000)), "overdue") == []
    [again] = replica.tick(20_000)
    assert again["id"] != alert["id"]


def test_overdue_precedes_the_forecast_that_outdates_it():
    records = Replica().send(("A", "a", 0), ("B", "a", 150), ("A", "b", 160))
    assert [(record["case_id"], record.get("kind")) for record in records] == [
        ("A", None),
        ("A", "overdue"),
        ("B", None),
        ("A", None),
    ]


def test_a_lagging_partition_raises_nothing():
    replica = Replica()
    replica.process(events_of(("behind", "a", 0), ("ahead", "a", 9000), partition=[0, 1]), watermark=0)
    assert len(replica.process(events_of(("behind", "b", 50)), watermark=50 * SECOND)) == 1


def test_an_event_that_arrives_long_after_its_time_is_no_stall():
    replica = Replica()
    replica.tick(9000)
    assert len(replica.process(events_of(("A", "a", 0)), watermark=9000 * SECOND)) == 1


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({}, Kind.LAST),
        ({"ends_declared": False}, Kind.EVENT),
        ({"overdue_rate": 0}, Kind.EVENT),
        ({"alerts": False}, Kind.EVENT),
        ({"min_silence": 9000}, Kind.EVENT),
    ],
)
def test_no_overdue_where_silence_is_no_news(options, kind):
    replica = Replica(**options)
    replica.send(("A", "a", 0, kind))
    assert replica.tick(5000) == []


def test_an_improbable_or_unknown_activity_is_unexpected():
    records = Replica().send(
        ("A", "a", 0), ("A", "c", 1), ("A", "rare", 2), ("A", "new", 3), ("B", "rare", 4)
    )
    rare, new = alerts_in(records, "unexpected_event")
    assert (rare["previous"], rare["activity"], rare["expected"], rare["p"]) == ("c", "rare", "a", 0.0001)
    assert "1 in 10,000" in rare["message"]
    assert (new["activity"], records[records.index(rare) - 1]["seq"]) == ("new", rare["seq"])


def test_alerts_fire_at_their_set_rates_and_catch_stalls():
    quiet = measure(NGram(), cases=3000, rate=0.01)
    assert 1 / 1.5 < quiet.overdue / 0.01 < 1.5
    assert 1 / 1.5 < quiet.unexpected / 0.01 < 1.5
    assert measure(NGram(), cases=3000, rate=0.01, stalled=0.03).caught >= 0.9
